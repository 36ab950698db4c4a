//! How each type of setting is read and shown.

use std::path::PathBuf;

use keyspace::EventClasses;

pub(crate) trait Value: Sized {
    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;
    fn show(&self) -> String;
}

/// A number of bytes, read with Valkey's units: `1k` is 1000 and `1kb` is 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl std::str::FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Size, String> {
        Size::parse(text)
    }
}

impl Value for Size {
    fn parse(text: &str) -> Result<Size, String> {
        const UNITS: [(&str, u64); 10] = [
            ("", 1),
            ("b", 1),
            ("k", 1_000),
            ("kb", 1 << 10),
            ("m", 1_000_000),
            ("mb", 1 << 20),
            ("g", 1_000_000_000),
            ("gb", 1 << 30),
            ("t", 1_000_000_000_000),
            ("tb", 1 << 40),
        ];
        let (digits, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        let bytes = unit.and_then(|(_, bytes)| digits.parse::<u64>().ok()?.checked_mul(*bytes));
        bytes.map(Size).ok_or_else(|| "expected a size, such as 4096, 512mb or 8gb".to_owned())
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

/// A file's mode.
#[derive(Clone, Copy)]
pub struct Permissions(pub u32);

impl Value for Permissions {
    fn parse(text: &str) -> Result<Permissions, String> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
        mode.map(Permissions).ok_or_else(|| "expected octal permissions, such as 770".to_owned())
    }

    fn show(&self) -> String {
        format!("{:o}", self.0)
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<bool, String> {
        match text.to_ascii_lowercase().as_str() {
            "yes" => Ok(true),
            "no" => Ok(false),
            _ => Err("expected yes or no".to_owned()),
        }
    }

    fn show(&self) -> String {
        if *self { "yes" } else { "no" }.to_owned()
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<String, String> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<PathBuf, String> {
        if text.is_empty() { Err("expected a path".to_owned()) } else { Ok(text.into()) }
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

impl Value for EventClasses {
    fn parse(text: &str) -> Result<EventClasses, String> {
        const INVALID: &str = "Invalid event class character. Use 'Ag$lshzxeKEtmdn'.";
        EventClasses::parse(text).ok_or_else(|| INVALID.to_owned())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// Words, separated by spaces.
impl Value for Vec<String> {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.split_whitespace().map(str::to_owned).collect())
    }

    fn show(&self) -> String {
        self.join(" ")
    }
}

/// The empty text stands for none.
impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn show(&self) -> String {
        self.as_ref().map(T::show).unwrap_or_default()
    }
}

/// Kept out of `CONFIG GET` and of debugging output.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl Value for Secret {
    fn parse(text: &str) -> Result<Secret, String> {
        Ok(Secret(text.to_owned()))
    }

    fn show(&self) -> String {
        "(hidden)".to_owned()
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("expected a number from {} to {}", <$type>::MIN, <$type>::MAX))
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
numbers!(i64, u16, u32);

/// Declares an enum whose values are read and shown as words.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$each])* $variant,)* }

        impl $name {
            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $word,)* }
            }
        }

        impl Value for $name {
            fn parse(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok($name::$variant),)*
                    _ => Err(format!("expected one of {}", [$($word),*].join(", "))),
                }
            }

            fn show(&self) -> String {
                self.name().to_owned()
            }
        }
    };
}
pub(crate) use choice;
