//! `buildidfs gc`.

use std::io::Write;

use anyhow::Result;
use buildidfs_store::upkeep::{self, Budget, Evicted};

use crate::cli::context::Subject;
use crate::cli::{Context, Exit};
use crate::config::{Age, Size};
use crate::ui;

#[derive(clap::Args)]
#[command(after_help = "\
Nothing that a named profile needs is evicted. It is safe beside writers and mounts: objects wait in a trash,
where readers still find them, and a later gc deletes them once the grace period has passed.

Examples:
  buildidfs gc --max-size 10G --max-age 8w --dry-run
  buildidfs gc --max-size 2G --grace 0
  buildidfs gc --max-age 1y --grace 1d s3://builds/store")]
pub(crate) struct Args {
    /// A directory or S3 remote to shrink instead of the local store
    #[arg(value_name = "REMOTE")]
    target: Option<String>,
    /// Evict until the store is no larger than this, such as 500M or 10 GiB [default: the configuration's]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// Evict what was last used longer ago than this, such as 30d or 2w [default: the configuration's]
    #[arg(long, value_name = "AGE")]
    max_age: Option<Age>,
    /// Spare what was used within this time, and keep the trash as long [default: 1h]
    #[arg(long, value_name = "AGE")]
    grace: Option<Age>,
    /// Only say what would be evicted
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let subject = context.subject(self.target.as_deref())?;
        // The configuration's budget is the local store's, and no team's.
        let configured = if self.target.is_none() { context.config.budget() } else { Budget::default() };
        let budget = Budget {
            max_size: self.max_size.map(|size| size.0).or(configured.max_size),
            max_age: self.max_age.map(|age| age.0).or(configured.max_age),
            grace: self.grace.map_or(configured.grace, |age| age.0),
            dry_run: self.dry_run,
        };
        let progress = ui::spinner("collecting");
        let done = match subject {
            Subject::Local(store) => store.gc(&budget),
            Subject::Remote(remote) => upkeep::gc(&*remote, &budget),
        }?;
        drop(progress);

        let (mut ids, mut manifests, mut out) = (Vec::new(), Vec::new(), ui::stdout());
        for evicted in &done.evicted {
            match evicted {
                Evicted::Id(id, path) => ids.push((id, path)),
                Evicted::Manifest(key) => manifests.push(key),
            }
        }
        if self.json {
            let ids: Vec<_> =
                ids.iter().map(|(id, path)| serde_json::json!({ "id": id, "path": path })).collect();
            ui::print_json(&serde_json::json!({
                "dry_run": self.dry_run, "evicted": ids, "manifests": manifests,
                "before": done.before, "after": done.after, "deleted": done.deleted, "trash": done.trash,
            }))?;
        } else {
            ids.iter().try_for_each(|(id, path)| writeln!(out, "{id} {path}"))?;
            out.flush()?;
        }
        ui::note(format_args!(
            "{} {} and {}: from {} to {}; {} deleted, {} in the trash until a gc after the grace period",
            if self.dry_run { "would evict" } else { "evicted" },
            ui::count(ids.len(), "id"),
            ui::count(manifests.len(), "manifest"),
            Size(done.before),
            Size(done.after),
            Size(done.deleted),
            Size(done.trash),
        ));
        if budget.max_size.is_some_and(|max| done.after > max) {
            ui::warn(
                "still over the size: named profiles need the rest, or it was used within the grace period (see --grace)",
            );
        }
        Ok(Exit::Done)
    }
}
