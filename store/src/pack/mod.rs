//! The packed form of objects.
