//! Running the commands of a page of the manual.

use std::path::Path;
use std::process::Command;

use super::Sandbox;

impl Sandbox {
    /// The `sh` code blocks of a page, in order, as one script. Blocks in any other language are
    /// left out. Each pair in `substitutions` replaces a placeholder, which must occur.
    #[track_caller]
    pub(crate) fn guide(&self, page: &str, substitutions: &[(&str, &str)]) -> Command {
        self.sh(&Self::guide_script(page, substitutions))
    }

    /// The script that [`Sandbox::guide`] runs.
    #[track_caller]
    pub(crate) fn guide_script(page: &str, substitutions: &[(&str, &str)]) -> String {
        let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
        let mut script: String =
            text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!script.is_empty(), "{page} has no commands");
        for (placeholder, value) in substitutions {
            assert!(script.contains(placeholder), "{page} has no {placeholder}");
            script = script.replace(placeholder, value);
        }
        format!("set -x\n{script}")
    }
}
