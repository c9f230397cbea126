//! A store in a bucket of a real S3 server.

use super::relay::{Fault, Relay};
use super::servers::{Canned, Minio, Server, agent, get};
use super::{files, program};
use crate::support::{Run, Sandbox};

const BUCKET: &str = "s3://builds/team";

#[test]
fn push_read_serve_verify_and_gc_work_under_throttling() {
    require!("minio");
    let (minio, builder, reader) = (Minio::start(), Sandbox::new(), Sandbox::new());
    let relay = Relay::to(minio.address, None);
    let throttled = format!("{BUCKET}?endpoint={}", relay.url());
    let on = |machine: &Sandbox, args: &[&str]| minio.keys(&mut machine.buildidfs(args)).finish();

    on(&reader, &["pull", BUCKET, "--all"]).exited(1).says("no buildidfs store here");
    on(&reader, &["pull", "s3://absent", "--all"]).exited(1).says("bucket does not exist");
    let mut impostor = reader.buildidfs(&["pull", BUCKET, "--all"]);
    minio
        .keys(&mut impostor)
        .env("AWS_SECRET_ACCESS_KEY", "hunter2")
        .exits(1)
        .says("access denied")
        .omits("hunter2");

    relay.set(Fault::Throttle);
    let old = program(&builder, "app", "old", 72);
    on(&builder, &["push", &throttled, "app"]).exited(0);
    assert!(!relay.requests("partNumber=2").is_empty());
    let new = program(&builder, "app", "new", 72);
    on(&builder, &["push", &throttled, "app"]).exited(0).says("1 delta");
    assert!(on(&reader, &["cat", &new.id, "--remote", BUCKET]).exited(0).bytes == new.bytes);
    on(&reader, &["pull", &throttled, &old.id]).exited(0);
    old.is_on(&reader, &[]);

    // What one server is given, another on the same bucket has.
    let servers = [(); 2]
        .map(|()| Server::start_with(Sandbox::new(), |serve| minio.keys(serve.args([BUCKET, "--public"]))));
    let small = program(&builder, "small", "small", 1);
    builder.buildidfs(&["push", &servers[0].remote, "small"]).ok();
    let url = format!("{}/buildid/{}/executable", servers[1].url, small.id);
    assert!(get(&agent(), &url, &[]) == Some((200, small.bytes.clone())));
    assert!(servers.iter().all(|server| !server.machine.store().exists()));

    on(&reader, &["verify", BUCKET]).exited(0);
    let held = || on(&Sandbox::new(), &["pull", BUCKET, &small.id]);
    on(&reader, &["gc", BUCKET, "--max-size", "1K"]).exited(0);
    held().exited(0);
    on(&reader, &["gc", BUCKET, "--max-size", "1K", "--grace", "0"]).exited(0);
    held().exited(1).says("no build-id or profile");
    on(&reader, &["verify", BUCKET]).exited(0);
}

#[test]
fn a_listing_goes_on_past_its_first_page() {
    require!("minio");
    let (minio, machine) = (Minio::start(), Sandbox::new());
    let relay = Relay::to(minio.address, None);
    let writer = buildidfs_store::Store::at(machine.store()).unwrap().writer();
    (0..1010_u32).for_each(|n| writer.entries(buildidfs_store::Hash::of(&n.to_le_bytes()).into(), []));
    writer.commit().unwrap();
    assert_eq!(files(machine.store().join("manifests"), "").len(), 1010);
    let push =
        |bucket: &str| minio.keys(&mut machine.buildidfs(&["push", bucket, "--all", "--json"])).ok().json();
    assert_eq!(push(BUCKET)["records"], 1010);
    push(&format!("{BUCKET}?endpoint={}", relay.url()));
    assert_eq!(relay.requests("continuation-token").len(), 1);
    assert_eq!(relay.requests("PUT /builds/team/manifests"), [""; 0]);
}

#[test]
fn the_metadata_service_is_asked_only_by_choice() {
    let (machine, metadata, bucket) =
        (Sandbox::new(), Canned::start("404 Not Found", b""), Canned::start("404 Not Found", b""));
    let pull = |query: &str| {
        let mut pull =
            machine.buildidfs(&["pull", &format!("{BUCKET}?endpoint={}{query}", bucket.url), "--all"]);
        pull.env("AWS_METADATA_ENDPOINT", &metadata.url).exits(1)
    };
    pull("").says("no credentials: set AWS_ACCESS_KEY_ID");
    assert!(bucket.requests().is_empty());
    pull("&credentials=none").says("no buildidfs store here");
    assert!(!bucket.requests()[0].to_lowercase().contains("authorization"));
    assert!(metadata.requests().is_empty());
    pull("&credentials=instance");
    assert!(!metadata.requests().is_empty());
}
