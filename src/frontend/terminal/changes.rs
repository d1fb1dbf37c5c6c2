//! Diffs, undos and accepts, for a person.

use super::text::{DIM, Style, YELLOW, paint, paint_diff};
use crate::supervisor::{Direction, Moved, name_some};
use crate::workflows::accept::Accepted;
use crate::workflows::diff::FileDiff;

pub fn changes(files: &[FileDiff]) -> String {
    match files {
        [] => paint(DIM, "No files were changed."),
        _ => files.iter().map(|file| paint_diff(&file.patch)).collect::<Vec<_>>().join("\n"),
    }
}

pub fn undone(moved: &Moved) -> String {
    let verb = if moved.direction == Direction::Undo { "Undid" } else { "Redid" };
    let restored = moved.restored.iter().map(|file| paint(Style::new(), format!("  restored {file}")));
    let skipped =
        moved.skipped.iter().map(|skipped| paint(YELLOW, format!("  left     {}: {}", skipped.file, skipped.reason)));
    let title = format!("{verb} {}turn {}.", if moved.skipped.is_empty() { "" } else { "part of " }, moved.turn);
    [title].into_iter().chain(restored).chain(skipped).collect::<Vec<_>>().join("\n")
}

pub fn accepted(accepted: &Accepted) -> String {
    let files: Vec<String> =
        accepted.changed_files.iter().map(|(how, path)| paint(Style::new(), format!("  {how:8} {path}"))).collect();
    let title = match (accepted.discarded, files.is_empty()) {
        (true, _) => "Discarded the worktree.".to_owned(),
        (false, true) => "The worktree has nothing new to land.".to_owned(),
        (false, false) => paint(Style::new(), format!("Landed in {}:", accepted.workspace.display())),
    };
    let left = (!accepted.left_behind.is_empty()).then(|| {
        paint(
            YELLOW,
            format!(
                "Left in the worktree, as build output or a repository of its own: {}",
                name_some(&accepted.left_behind)
            ),
        )
    });
    [title].into_iter().chain(files).chain(left).collect::<Vec<_>>().join("\n")
}
