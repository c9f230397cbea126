//! A small directory tree in memory.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::Node;

/// Longer names cannot be looked up.
const NAME_MAX: usize = 255;
/// Nor can longer paths.
const PATH_MAX: usize = 4096;

/// Nodes by relative path. Directories come into being as they are needed.
#[derive(Debug, Default)]
pub(super) struct Tree(BTreeMap<PathBuf, BTreeMap<OsString, Node>>);

impl Tree {
    /// Puts `node` where opening `path` below the root leads, and makes every directory on the
    /// way, so that `/build/obj/../src/a.c` works as it is spelled. What is there already stays.
    pub(super) fn insert(&mut self, path: impl AsRef<Path>, node: Node) {
        let path = path.as_ref();
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.len() >= PATH_MAX || bytes.contains(&0) || path.iter().any(|name| name.len() > NAME_MAX) {
            return;
        }
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return };
        let mut dir = PathBuf::new();
        for component in parent.components() {
            match component {
                Component::Normal(name) => {
                    if *self.0.entry(dir.clone()).or_default().entry(name.into()).or_insert(Node::Dir)
                        != Node::Dir
                    {
                        return;
                    }
                    dir.push(name);
                }
                Component::ParentDir => _ = dir.pop(),
                _ => {}
            }
        }
        self.0.entry(dir).or_default().entry(name.into()).or_insert(node);
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path.parent()?)?.get(path.file_name()?)
    }

    pub(super) fn children(&self, dir: &Path) -> impl Iterator<Item = (&OsString, &Node)> + use<'_> {
        self.0.get(dir).into_iter().flatten()
    }

    /// Every node, directories before what they hold.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (PathBuf, &Node)> {
        self.0.iter().flat_map(|(dir, children)| children.iter().map(|(name, node)| (dir.join(name), node)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside_and_keep_their_detours() {
        let mut tree = Tree::default();
        let long = "n".repeat(256);
        for path in
            ["/build/obj/../src/./a.c", "/../../up", "/up/below-a-file", "/build", "/nul\0", &long, "/"]
        {
            tree.insert(path, Node::Link(path.into()));
        }
        let paths: Vec<_> = tree.nodes().map(|(path, _)| path).collect();
        assert_eq!(paths, ["build", "up", "build/obj", "build/src", "build/src/a.c"].map(PathBuf::from));
        assert_eq!(tree.get(Path::new("build")), Some(&Node::Dir));
    }
}
