//! Sources as they were built, and nothing else.

use crate::support::{Run, Sandbox, build_id};

/// The names of the sources that are kept for a program.
fn kept(s: &Sandbox, program: &str) -> Vec<String> {
    let shown = s.buildidfs(&["show", "--json", &build_id(s.path(program))]).ok().json();
    let name = |path: &serde_json::Value| path.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    let mut names: Vec<String> = shown["sources"].as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

/// A git work tree `w`, and its program `w/app`, whose DWARF names `main.c` and each of `named`.
fn project(named: &[&str]) -> Sandbox {
    let s = Sandbox::new();
    let functions = named
        .iter()
        .enumerate()
        .map(|(index, path)| format!("#line 1 \"{path}\"\nint f{index}(void) {{ return 1; }}\n"));
    s.write("w/main.c", format!("int main(void) {{ return 0; }}\n{}", functions.collect::<String>()));
    s.sh("cd w; git init -q; echo '*.env' > .gitignore").ok();
    s
}

const BUILD: &str = "cc -g -Wl,--build-id main.c -o app";

#[test]
fn a_binary_can_pull_in_only_what_the_work_tree_offers() {
    require!("git");
    let s = project(&[
        "sub/../untracked.h",
        "keys.env",
        ".git/config",
        "../outside",
        "escape",
        "to-git",
        "to-ignored",
        "fifo",
        "/etc/passwd",
        "build/deep.h",
        "excluded",
    ]);
    s.sh(&format!(
        "echo x > outside; cd w; mkdir sub build; echo x | tee untracked.h keys.env build/deep.h excluded
         echo build/ >> .gitignore; echo excluded >> .git/info/exclude
         ln -s ../outside escape; ln -s .git/config to-git; ln -s keys.env to-ignored; mkfifo fifo
         {BUILD}; cd sub; buildidfs add ../app"
    ))
    .ok();
    assert_eq!(kept(&s, "w/app"), ["main.c", "untracked.h"]);
}

#[test]
fn sources_stay_as_they_were_built() {
    require!("git");
    let s = project(&[]);
    s.sh(&format!(
        "cd w; {BUILD}; cp main.c ../built.c; buildidfs add app; echo '// edit' >> main.c; buildidfs add app"
    ))
    .ok();
    s.serves(&[&build_id(s.path("w/app")), "source", "main.c"], "built.c");
}

#[test]
fn a_source_changed_since_the_build_is_left_out_and_reported() {
    require!("git");
    let s = project(&[]);
    s.sh(&format!("cd w; {BUILD}; touch -d '1 minute' main.c; buildidfs add app"))
        .ok()
        .says("main.c has changed");
    assert!(kept(&s, "w/app").is_empty());
}

#[test]
fn a_dwarf_5_checksum_overrules_the_time() {
    let s = Sandbox::new();
    s.write("same.c", "same\n");
    s.write("edited.c", "before\n");
    s.sh(r#"sum() { md5sum < $1 | cut -c-32; }
        cat > start.s <<END
            .file 0 "$PWD" "same.c" md5 0x$(sum same.c)
            .file 1 "same.c" md5 0x$(sum same.c)
            .file 2 "edited.c" md5 0x$(sum edited.c)
            .globl _start
            _start: .loc 1 1; nop; .loc 2 1; nop
END
        as --gdwarf-5 start.s -o o; ld --build-id o -o app
        echo after > edited.c; touch -d '1 hour ago' edited.c; touch -d '1 hour' same.c
        buildidfs add --source-root . app"#)
        .ok()
        .says("edited.c has changed");
    assert_eq!(kept(&s, "app"), ["same.c"]);
}

#[test]
fn roots_can_be_named_and_sources_turned_off() {
    require!("git");
    let s = project(&[]);
    s.sh(&format!("cd w; {BUILD}; buildidfs add --no-sources app; cd ..; buildidfs add w/app")).ok();
    assert!(kept(&s, "w/app").is_empty());
    s.buildidfs(&["add", "--source-root", "nowhere", "w/app"]).exits(1).says("nowhere");
    s.buildidfs(&["add", "--source-root", "w", "w/app"]).ok().says("1 source");
    assert_eq!(kept(&s, "w/app"), ["main.c"]);
}

#[test]
fn another_users_binary_gets_no_sources() {
    require!("git", "root");
    let s = project(&[]);
    s.sh(&format!("cd w; {BUILD}; chown 65534 app; buildidfs add app")).ok();
    assert!(kept(&s, "w/app").is_empty());
}
