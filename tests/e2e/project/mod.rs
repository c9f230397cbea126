//! What a stranger meets first: help, the manual, `doctor`, and files from earlier versions.

mod doctor;
mod frozen;
mod json;
mod manual;
mod readme;
mod slips;
