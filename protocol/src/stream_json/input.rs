//! What a client writes to our standard input.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::control::{ClientRequest, ControlResponse};
use crate::Opaque;
use crate::lenient::read;

/// A frame from the client. Where its body is malformed, we still know whom to answer.
#[derive(Debug)]
pub enum ClientFrame {
    User {
        uuid: Option<String>,
        message: serde_json::Result<UserFrame>,
    },
    ControlRequest {
        request_id: String,
        subtype: String,
        request: serde_json::Result<ClientRequest>,
    },
    ControlResponse(ControlResponse<Opaque>),
    /// A keep-alive, or the withdrawal of a request; ours are all answered anyway.
    Nothing,
    Unknown(String),
}

impl ClientFrame {
    pub fn decode(line: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with a \"type\"")]
        struct Envelope<'a> {
            r#type: String,
            #[serde(borrow)]
            uuid: Option<&'a RawValue>,
            request_id: Option<&'a RawValue>,
            request: Option<&'a RawValue>,
            response: Option<&'a RawValue>,
        }
        #[derive(Default, Deserialize)]
        struct Named {
            subtype: String,
        }
        fn body<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> serde_json::Result<T> {
            serde_json::from_str(raw.unwrap_or(RawValue::NULL).get())
        }

        let frame: Envelope<'_> = serde_json::from_str(line)?;
        Ok(match frame.r#type.as_str() {
            "user" => Self::User { uuid: read(frame.uuid), message: serde_json::from_str(line) },
            "control_request" => Self::ControlRequest {
                request_id: body(frame.request_id)?,
                subtype: read::<Named>(frame.request).subtype,
                request: body(frame.request),
            },
            "control_response" => Self::ControlResponse(body(frame.response)?),
            "keep_alive" | "control_cancel_request" => Self::Nothing,
            _ => Self::Unknown(frame.r#type),
        })
    }
}

#[derive(Debug, Deserialize)]
pub struct UserFrame {
    pub message: UserMessage,
    /// Ours: the task packet for this turn.
    pub packet: Option<Box<RawValue>>,
    /// Ours: join the running turn instead of waiting for it.
    #[serde(default)]
    pub steer: bool,
    /// Ours: work on the text as a goal, over as many engine turns as it takes.
    #[serde(default)]
    pub goal: bool,
}

#[derive(Debug, Deserialize)]
pub struct UserMessage {
    pub content: Content,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "content must be a string, or a list of text, image and document blocks")]
pub enum Content {
    Text(String),
    Blocks(Vec<InputBlock>),
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum InputBlock {
    Text { text: String },
    Image { source: Source },
    Document { source: Source, title: Option<String> },
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Source {
    Base64 {
        media_type: String,
        data: String,
    },
    Text {
        data: String,
    },
    /// A URL or an uploaded file, which ZCode cannot fetch.
    #[serde(other)]
    Elsewhere,
}
