//! Reads JSON into serde types with the rules and the wording of ZCode's
//! schemas: an optional member may be absent but never null, an object is
//! never an array, and a problem names its path.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IntoDeserializer, Unexpected, Visitor};
use serde_json::Value;

pub fn parse<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, Issue> {
    T::deserialize(Strict(value))
}

#[derive(Debug)]
pub struct Issue {
    pub path: Vec<String>,
    pub message: String,
}

const UNRECOGNIZED: &str = "Unrecognized key";

impl Issue {
    pub fn unrecognized(keys: &[&str]) -> Self {
        let plural = if keys.len() > 1 { "s" } else { "" };
        de::Error::custom(format!("{UNRECOGNIZED}{plural}: {}", quoted(keys, ", ")))
    }

    pub fn not_one_of(options: &[&str]) -> Self {
        let options = quoted(options, "|");
        de::Error::custom(format!("Invalid option: expected one of {options}"))
    }

    pub fn inside(mut self, key: impl ToString) -> Self {
        self.path.insert(0, key.to_string());
        self
    }

    fn mismatch(expected: &str, received: &str) -> Self {
        de::Error::custom(format!("Invalid input: expected {expected}, received {received}"))
    }
}

fn quoted(words: &[&str], separator: &str) -> String {
    let words: Vec<_> = words.iter().map(|word| format!("{word:?}")).collect();
    words.join(separator)
}

impl fmt::Display for Issue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_slice() {
            [] => write!(f, "(root): {}", self.message),
            path => write!(f, "{}: {}", path.join("."), self.message),
        }
    }
}

impl std::error::Error for Issue {}

impl de::Error for Issue {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { path: Vec::new(), message: message.to_string() }
    }

    fn unknown_field(key: &str, _: &'static [&'static str]) -> Self {
        Self::unrecognized(&[key])
    }

    fn unknown_variant(_: &str, options: &'static [&'static str]) -> Self {
        Self::not_one_of(options)
    }

    fn missing_field(key: &'static str) -> Self {
        // Serde does not say what type a missing member has.
        let expected = match key {
            "workspace" | "model" | "provider" | "registry" | "payload" => "object",
            "args" | "env" | "headers" | "models" | "providers" | "messages" => "array",
            "generatedAt" | "issuedAt" => "number",
            "nativeSearchEnhancementsEnabled" => "boolean",
            _ => "string",
        };
        Self::mismatch(expected, "undefined").inside(key)
    }

    fn invalid_type(received: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        let received = match received {
            Unexpected::Unit => "null",
            Unexpected::Bool(_) => "boolean",
            Unexpected::Str(_) => "string",
            Unexpected::Seq => "array",
            Unexpected::Map => "object",
            _ => "number",
        };
        let expected = match expected.to_string().as_str() {
            "a string" | "path string" => "string",
            "a boolean" => "boolean",
            "a sequence" => "array",
            name if name.starts_with("struct") || name.contains("map") => "object",
            name if name.contains("enum") => "object",
            _ => "number",
        };
        Self::mismatch(expected, received)
    }
}

/// An id or a name: trimmed, and not empty.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim() {
            "" => Err("Too small: expected string to have >=1 characters"),
            name => Ok(Self(name.to_owned())),
        }
    }
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An array of `MIN` to `MAX` items.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<T>")]
pub struct List<T, const MIN: usize, const MAX: usize = { usize::MAX }>(pub Vec<T>);

impl<T, const MIN: usize, const MAX: usize> TryFrom<Vec<T>> for List<T, MIN, MAX> {
    type Error = String;

    fn try_from(items: Vec<T>) -> Result<Self, String> {
        match items.len() {
            len if len < MIN => Err(format!("Too small: expected array to have >={MIN} items")),
            len if len > MAX => Err(format!("Too big: expected array to have <={MAX} items")),
            _ => Ok(Self(items)),
        }
    }
}

/// An integer from 1 to `MAX`.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "usize")]
pub struct Positive<const MAX: usize = { usize::MAX }>(pub usize);

impl<const MAX: usize> TryFrom<usize> for Positive<MAX> {
    type Error = String;

    fn try_from(number: usize) -> Result<Self, String> {
        match number {
            0 => Err("Too small: expected number to be >0".into()),
            _ if number > MAX => Err(format!("Too big: expected number to be <={MAX}")),
            _ => Ok(Self(number)),
        }
    }
}

struct Strict<'a>(&'a Value);

impl<'de> de::Deserializer<'de> for Strict<'de> {
    type Error = Issue;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Issue> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(whole)) => visitor.visit_i64(whole),
                _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::Array(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Object(members) => visitor.visit_map(Members(members.iter().peekable())),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Issue> {
        visitor.visit_some(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Issue> {
        let object = self.0;
        if object.is_array() {
            return Err(Issue::mismatch("object", "array"));
        }
        self.deserialize_any(visitor).map_err(|issue| {
            if !issue.path.is_empty() || !issue.message.starts_with(UNRECOGNIZED) {
                return issue;
            }
            // Serde stops at the first stray key; the engine names them all.
            let keys = object.as_object().into_iter().flat_map(|map| map.keys());
            let strays = keys.map(String::as_str).filter(|key| !known.contains(key));
            Issue::unrecognized(&strays.collect::<Vec<_>>())
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        options: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Issue> {
        let option = self.0.as_str().ok_or_else(|| Issue::not_one_of(options))?;
        visitor.visit_enum(option.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Issue;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Issue> {
        let read = |(index, item)| seed.deserialize(Strict(item)).map_err(|e| e.inside(index));
        self.0.next().map(read).transpose()
    }
}

struct Members<'a>(std::iter::Peekable<serde_json::map::Iter<'a>>);

impl<'de> de::MapAccess<'de> for Members<'de> {
    type Error = Issue;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Issue> {
        let key = self.0.peek().map(|(key, _)| key.as_str());
        key.map(|key| seed.deserialize(key.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Issue> {
        let (key, value) = self.0.next().expect("serde reads a key before its value");
        seed.deserialize(Strict(value)).map_err(|e| e.inside(key))
    }
}
