//! The names of enum values on the command line, in Python and in files.

/// Exposes the names that `strum` derives, with a `FromStr` whose error lists them.
macro_rules! impl_parse_name {
    ($type:ident, $parameter:literal) => {
        impl $type {
            /// Every value.
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

            /// The name that `FromStr` parses and `Display` writes.
            pub const fn name(self) -> &'static str {
                <Self as strum::VariantNames>::VARIANTS[self as usize]
            }
        }

        impl std::str::FromStr for $type {
            type Err = crate::error::Error;

            fn from_str(name: &str) -> crate::error::Result<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name).ok_or_else(|| {
                    let names: Vec<_> = Self::ALL.iter().map(|value| value.name()).collect();
                    Self::Err::unknown_name($parameter, name, &names)
                })
            }
        }
    };
}
