//! Keys that take more than one form of YAML.
//!
//! Serde's untagged enums would do, but they lose the line and the cause of a mistake.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub enum Shape<Item, Keys = IgnoredAny> {
    Null,
    /// Any single value, a number or a boolean too.
    Text(String),
    List(Vec<Item>),
    Map(Keys),
}

impl<'de, Item: Deserialize<'de>, Keys: Deserialize<'de>> Deserialize<'de> for Shape<Item, Keys> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Any(PhantomData))
    }
}

struct Any<Item, Keys>(PhantomData<(Item, Keys)>);

impl<'de, Item: Deserialize<'de>, Keys: Deserialize<'de>> Visitor<'de> for Any<Item, Keys> {
    type Value = Shape<Item, Keys>;

    /// Only a fraction gets here. Its spelling is lost by now: 1.10 has become 1.1.
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number, or a text in quotes")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Shape::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Shape::Text(value.to_string()))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Shape::Text(value.to_string()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        Ok(Shape::Text(value.to_string()))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Shape::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Self::Value, A::Error> {
        Keys::deserialize(MapAccessDeserializer::new(keys)).map(Shape::Map)
    }
}

pub struct OneOrMany<T>(pub Vec<T>);

pub fn items<T>(given: Option<OneOrMany<T>>) -> Vec<T> {
    given.map(|given| given.0).unwrap_or_default()
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Shape::<T>::deserialize(deserializer)? {
            Shape::Null => Ok(Self(Vec::new())),
            Shape::Text(one) => T::deserialize(one.into_deserializer()).map(|one| Self(vec![one])),
            Shape::List(many) => Ok(Self(many)),
            Shape::Map(_) => Err(Error::custom("expected a text or a list of texts")),
        }
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [one, { "type": "array", "items": one }] })
    }
}

/// A value and its line, for mistakes that show only beside other values.
pub struct At<T> {
    pub line: u64,
    pub value: T,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::<T>::deserialize(deserializer)?;
        Ok(Self { line: spanned.referenced.line(), value: spanned.value })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("At{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Gives a type that reads itself by hand the schema that says the same.
macro_rules! schema {
    ($type:ty, $name:literal, |$generator:pat_param| $schema:tt) => {
        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $name.into()
            }

            fn json_schema($generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use schema;
