//! Reading structs so that one odd field does not cost the whole frame.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Declares structs with camel-case keys whose fields fall back to their defaults.
///
/// They can only be read straight from JSON text, not through a buffering
/// deserializer such as that of a tagged enum.
macro_rules! lenient {
    ($(
        $(#[$about:meta])*
        pub struct $name:ident { $( $(#[$field_about:meta])* pub $field:ident: $type:ty, )* }
    )*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {$(
            $(#[$field_about])*
            #[serde(deserialize_with = "crate::lenient::or_default")]
            pub $field: $type,
        )*}
    )*};
}

pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    <&RawValue>::deserialize(field).map(|raw| read(Some(raw)))
}

pub fn read<T: DeserializeOwned + Default>(raw: Option<&RawValue>) -> T {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}
