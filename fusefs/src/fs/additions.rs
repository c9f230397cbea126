//! Additions through the mount, made as perf makes them: it creates `PATH/ID`, writes a
//! temporary file there, and links that to `elf`. Only then does anything reach the store.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use buildidfs_store::{Blob, BuildId, Capture, Error, Fact, KernelSymbol, Origin, Role};

use super::{
    Attr, Entry, Found, Fs, Ino, Inode, Lifetime, Name, Refusal, Result, Upload, refusal, store_refusal,
};
use crate::view::PRIVATE;
use crate::view::paths::{self, KALLSYMS, Place, VDSO};
use crate::{Fault, locked};

/// The most bytes of a kallsyms or a cache of probes; real ones have up to twenty megabytes.
const MAX_TEXT: u64 = 256 << 20;

/// Who makes a change.
#[derive(Clone, Copy)]
pub(crate) struct Author {
    pub(crate) uid: Option<u32>,
    pub(crate) thread: u32,
}

/// What a file is offered as, which its name says.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Offer {
    Elf,
    Vdso,
    Kallsyms,
    Probes,
}

impl Offer {
    fn at(path: &Path) -> Option<(Self, BuildId)> {
        let offer = match path.file_name()?.to_str()? {
            "elf" | "debug" => Self::Elf,
            "vdso" => Self::Vdso,
            "kallsyms" => Self::Kallsyms,
            "probes" => Self::Probes,
            _ => return None,
        };
        Some((offer, id_of_dir(path)?))
    }
}

/// The id that names the directory which holds `file`.
fn id_of_dir(file: &Path) -> Option<BuildId> {
    paths::parse_id(file.parent()?.file_name()?)
}

/// Whether `path` is outside the view's own directories, or where perf puts a vdso or a kallsyms.
fn is_open(path: &Path) -> bool {
    match Place::of(path) {
        Place::Other => true,
        Place::Build(_) => path.starts_with(VDSO) || path.starts_with(KALLSYMS),
        _ => false,
    }
}

impl Fs {
    /// The kernel lets root pass any permission, so the owner is checked here.
    pub(crate) fn admit(&self, author: Author) -> Result<()> {
        (author.uid == Some(self.uid)).then_some(()).ok_or(Refusal::ACCESS)
    }

    pub(crate) fn make_dir(&self, author: Author, name: Name) -> Result<Entry> {
        let path = self.path(&name)?;
        self.draft(author, name, Inode::Dir(path)).map(|found| self.enter(found))
    }

    pub(crate) fn create(&self, author: Author, name: Name) -> Result<(Attr, Upload)> {
        let path = self.path(&name)?;
        id_of_dir(&path).ok_or(Refusal::PERM)?;
        let upload = Upload::new(path, self.view.store().clone());
        let found = self.draft(author, name, Inode::Upload(upload.clone()))?;
        Ok((self.enter(found).attr.ok_or(Refusal::IO)?, upload))
    }

    fn draft(&self, author: Author, name: Name, inode: Inode) -> Result<Found> {
        let path = self.open_path(author, &name)?;
        locked(&self.drafts).insert(path.clone(), inode.clone(), author.thread)?;
        Ok(Found { name, id: None, inode: Some(inode), lifetime: Lifetime::Draft })
    }

    fn open_path(&self, author: Author, name: &Name) -> Result<PathBuf> {
        self.admit(author)?;
        Some(self.path(name)?).filter(|path| is_open(path)).ok_or(Refusal::PERM)
    }

    /// Modes, owners and times are the store's to choose: asking for them on a draft does nothing.
    pub(crate) fn set_attr(&self, author: Author, ino: Ino, size: Option<u64>) -> Result<Attr> {
        self.admit(author)?;
        match &*self.inode(ino)? {
            Inode::Upload(upload) => size.into_iter().try_for_each(|size| upload.truncate(size))?,
            Inode::Dir(path) if is_open(path) => {}
            _ => return Err(Refusal::PERM),
        }
        self.attr(ino)
    }

    pub(crate) fn remove(&self, author: Author, name: &Name) -> Result<()> {
        let path = self.open_path(author, name)?;
        locked(&self.drafts).remove(&path)
    }

    /// Publishes a file that was written under its final name. An empty one is no offer yet.
    pub(crate) fn close(&self, upload: &Upload) -> Result<()> {
        let path = upload.path();
        let is_there = locked(&self.drafts).get(path) == Some(Inode::Upload(upload.clone()));
        if is_there && upload.size() > 0 && Offer::at(path).is_some() {
            let published = self.publish(upload, path)?;
            locked(&self.drafts).replace(path, published);
        }
        Ok(())
    }

    pub(crate) fn link(&self, author: Author, ino: Ino, to: Name) -> Result<Found> {
        let Inode::Upload(upload) = &*self.inode(ino)? else { return Err(Refusal::PERM) };
        let published = self.publish(upload, &self.open_path(author, &to)?)?;
        self.draft(author, to, published)
    }

    pub(crate) fn rename(&self, author: Author, from: &Name, to: Name) -> Result<()> {
        let (from, path) = (self.open_path(author, from)?, self.open_path(author, &to)?);
        let Some(Inode::Upload(upload)) = locked(&self.drafts).get(&from) else { return Err(Refusal::PERM) };
        if matches!(self.find(to.clone())?.inode, Some(Inode::File { .. })) {
            return Err(Refusal::PERM);
        }
        self.draft(author, to, self.publish(&upload, &path)?)?;
        locked(&self.drafts).remove(&from)
    }

    /// Checks and stores `upload` as what `path` says it is.
    fn publish(&self, upload: &Upload, path: &Path) -> Result<Inode> {
        let (offer, id) = Offer::at(path).ok_or(Refusal::PERM)?;
        if matches!(offer, Offer::Kallsyms | Offer::Probes) && upload.size() > MAX_TEXT {
            return Err(Refusal::FBIG);
        }
        let object = upload.seal(|mut file| {
            file.rewind().map_err(refusal)?;
            self.take_in(file, offer, id, path).map_err(|source| {
                let refusal = store_refusal(&source);
                self.report(Fault::Addition { path: path.into(), source: source.into() });
                refusal
            })
        })?;
        self.view.refresh();
        Ok(Inode::File { content: object.into(), mode: PRIVATE })
    }

    fn take_in(&self, mut file: &File, offer: Offer, id: BuildId, path: &Path) -> Result<Blob, Error> {
        // The directory above the id is the path that perf saw the file at.
        let seen_at = path.ancestors().nth(2).unwrap_or(path);
        let origin = Origin::own(
            (&Path::new(if Place::of(path) == Place::Other { "/" } else { "" }).join(seen_at)).into(),
        );
        let writer = self.view.store().writer();
        let fact = match offer {
            Offer::Elf | Offer::Vdso => {
                let how = Capture {
                    path: origin.path,
                    expected: Some(id),
                    vdso: offer == Offer::Vdso,
                    ..Capture::default()
                };
                writer.capture_stream(file, &how)?.fact
            }
            Offer::Probes => {
                let object = writer.put_stream(&origin.path, file)?;
                writer.fact(Fact { id, object, origin, role: Role::Probes })?.0
            }
            Offer::Kallsyms => {
                let mut kallsyms = Vec::new();
                let unreadable = |cause| Error::Io { action: "read", path: path.into(), cause };
                file.read_to_end(&mut kallsyms).map_err(unreadable)?;
                writer.kallsyms(id, &kallsyms, &modules_for(&kallsyms), origin)?
            }
        };
        writer.commit()?;
        Ok(fact.object)
    }
}

/// perf caches no list of modules. This boot's will do, if `kallsyms` is this boot's.
fn modules_for(kallsyms: &[u8]) -> Vec<u8> {
    fn lasting(text: &[u8]) -> impl Iterator<Item = KernelSymbol<'_>> {
        KernelSymbol::parse_all(text).flatten().filter(|symbol| symbol.module != Some(b"bpf"))
    }
    let is_ours = || std::fs::read("/proc/kallsyms").is_ok_and(|ours| lasting(&ours).eq(lasting(kallsyms)));
    std::fs::read("/proc/modules").ok().filter(|modules| !modules.is_empty() && is_ours()).unwrap_or_default()
}
