//! The files of a folder, and those among them that are a chart's templates.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};
use wildmatch::WildMatch;

/// In order of name, leaving out hidden ones. A glob excludes by a name, or by the path from the folder or from here.
pub fn files(folder: &Path, extensions: &[&str], excluded: &[String]) -> Vec<walkdir::Result<PathBuf>> {
    let globs: Vec<WildMatch> = excluded
        .iter()
        .map(|glob| WildMatch::new(glob.trim_start_matches("./").trim_start_matches("**/").trim_end_matches('/')))
        .collect();
    let is_wanted = |entry: &DirEntry| {
        let path = entry.path().to_string_lossy();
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

pub fn is_chart_template(path: &Path) -> bool {
    path.ancestors().any(|folder| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").is_file())
}
