//! Which attachments reach the model. The rest are dropped without an error.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value};

const LARGEST_INLINE_FILE: u64 = 65_536;

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    kind: String,
    filename: Option<String>,
    size_bytes: Option<u64>,
    local_path: Option<String>,
    text_content: Option<String>,
    data_base64: Option<String>,
}

impl Attachment {
    pub fn from_items(items: Option<Vec<Map<String, Value>>>) -> Vec<Self> {
        let read = |item| serde_json::from_value(Value::Object(item)).ok();
        items.into_iter().flatten().filter_map(read).collect()
    }

    /// What the model can tell of it, such as `image a.png (68 bytes)`.
    pub fn as_seen(&self, sees_images: bool) -> Option<String> {
        let local = self.local_path.as_ref().map(|path| std::fs::read(path).ok());
        let inline = || BASE64_STANDARD.decode(self.data_base64.as_ref()?).ok();
        let label = format!("{} {}", self.kind, self.filename.as_deref().unwrap_or("-"));
        match self.kind.as_str() {
            "image" if !sees_images => None,
            "image" | "pdf" | "video" => {
                let bytes = local.unwrap_or_else(inline)?;
                Some(format!("{label} ({} bytes)", bytes.len()))
            }
            "file" | "audio" => {
                let small = self.size_bytes.is_none_or(|n| n <= LARGEST_INLINE_FILE);
                let text = self.text_content.clone().map(String::into_bytes);
                let bytes = local.unwrap_or_else(|| text.or_else(|| inline().filter(|_| small)))?;
                Some(format!("{label}: {}", String::from_utf8_lossy(&bytes)))
            }
            _ => None,
        }
    }
}
