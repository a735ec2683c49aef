//! Video decoding, on files that the `ffmpeg` command generates with one edge case each.

mod alpha;
mod assertions;
mod codecs;
mod corruption;
mod display;
mod extra_data;
mod footage;
mod isolation;
mod random_files;
mod selection;
mod timing;
