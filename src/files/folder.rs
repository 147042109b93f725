//! Finds and reads the files of a repository.

use std::io::{self, Read};
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::Context;
use walkdir::{DirEntry, WalkDir};
use wildmatch::WildMatch;

use super::read::read;
use crate::engine::policy::MAX_BYTES;
use crate::engine::text;

/// The limit for a file of objects, which may hold all that a cluster runs.
pub const MAX_INPUT_BYTES: usize = 64 << 20;

/// In order of name, leaving out hidden ones. A glob excludes by a name, or by the path from the folder or from here.
pub fn files(folder: &Path, extensions: &[&str], excluded: &[String]) -> Vec<walkdir::Result<PathBuf>> {
    let globs: Vec<WildMatch> = excluded.iter().flat_map(|glob| within(folder, glob)).map(WildMatch::new).collect();
    let is_wanted = |entry: &DirEntry| {
        let path =
            entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_string_lossy().replace(MAIN_SEPARATOR, "/");
        let mut tails = [&*path].into_iter().chain(path.match_indices('/').map(|(slash, _)| &path[slash + 1..]));
        let is_excluded = tails.any(|tail| globs.iter().any(|glob| glob.matches(tail)));
        entry.depth() == 0 || !(is_excluded || entry.file_name().as_encoded_bytes().starts_with(b"."))
    };
    let has_extension = |path: &Path| {
        path.extension().is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted);
    let paths = entries.map(|entry| entry.map(DirEntry::into_path));
    paths.filter(|path| path.as_ref().map_or(true, |path| path.is_file() && has_extension(path))).collect()
}

/// The glob as it is, and the rest of it if it starts with the folder.
fn within<'g>(folder: &Path, glob: &'g str) -> impl Iterator<Item = &'g str> + use<'g> {
    let glob = glob.trim_start_matches("./").trim_start_matches("**/").trim_end_matches('/');
    let folder = folder.strip_prefix(".").unwrap_or(folder);
    [glob].into_iter().chain(Path::new(glob).strip_prefix(folder).ok().and_then(Path::to_str))
}

/// A file among a chart's templates that has no action in it is a plain manifest.
pub fn is_chart_template(path: &Path) -> bool {
    let is_in_a_chart = |folder: &Path| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").is_file();
    path.ancestors().any(is_in_a_chart) && read_text(path).is_some_and(|text| text.contains("{{"))
}

/// Reads a file, or stdin for `-`, up to one byte past the limit. Returns the name to show for it too.
pub fn read_input(path: &Path) -> anyhow::Result<(&Path, Vec<u8>)> {
    if path != Path::new("-") {
        return Ok((path, read(path, MAX_INPUT_BYTES)?));
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    Ok((Path::new("stdin"), bytes))
}

/// Reads a small file that another refers to.
pub fn read_text(path: &Path) -> Option<String> {
    let bytes = path.is_file().then(|| read(path, MAX_BYTES).ok())?.filter(|bytes| bytes.len() <= MAX_BYTES)?;
    Some(text::yaml::with_plain_spaces(&text::decode(&bytes).ok()?).into_owned())
}

/// Flux and Argo CD give paths from the repository's root, which is one of the folders above `file`.
pub fn find_from_root(file: &Path, path: &str) -> Option<PathBuf> {
    let folders: Vec<&Path> = file.ancestors().skip(1).collect();
    let root = folders.iter().position(|folder| folder.join(".git").exists()).map_or(folders.len(), |index| index + 1);
    let path = path.trim_start_matches("./").trim_start_matches('/');
    folders[..root].iter().map(|folder| folder.join(path)).find(|path| path.exists())
}
