//! Audio decoding and log-mel features, on files that the `ffmpeg` command generates.

mod chirp;
mod corruption;
mod features;
mod formats;
mod headerless;
mod tags;
mod timing;
mod tracks;
mod truncation;
