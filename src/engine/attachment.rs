//! Files that go to the model with a prompt.

use std::fs;
use std::path::Path;

use super::{Attachment, AttachmentKind, AttachmentSource, EngineError};

/// Larger files are better named in the prompt, for the agent to read in parts.
const MAX_ATTACHMENT_BYTES: u64 = 32 * 1024 * 1024;

/// Checks a file now, since the engine drops one that it cannot use without a word.
pub fn attach(path: &Path) -> Result<Attachment, EngineError> {
    let refusal = |why: &str| EngineError::Setting(format!("Cannot attach {}: {why}.", path.display()));
    let real_path = path.canonicalize().map_err(|error| refusal(&error.to_string()))?;
    let metadata = fs::metadata(&real_path).map_err(|error| refusal(&error.to_string()))?;
    if !metadata.is_file() || metadata.len() > MAX_ATTACHMENT_BYTES {
        return Err(refusal(&format!("it must be a file of at most {} MiB", MAX_ATTACHMENT_BYTES >> 20)));
    }
    let mime_type = match path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
        "jpg" | "jpeg" => "image/jpeg".to_owned(),
        image @ ("png" | "gif" | "webp" | "bmp") => format!("image/{image}"),
        "pdf" => "application/pdf".to_owned(),
        _ => "text/plain".to_owned(),
    };
    let kind = AttachmentKind::of(&mime_type);
    let source = match kind {
        AttachmentKind::Image | AttachmentKind::Pdf => AttachmentSource::LocalPath(real_path),
        AttachmentKind::File => AttachmentSource::TextContent(
            fs::read_to_string(&real_path)
                .map_err(|error| refusal(&format!("{error}. ZCode takes images, PDFs and text")))?,
        ),
    };
    let filename = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Attachment { kind, filename, mime_type, source })
}
