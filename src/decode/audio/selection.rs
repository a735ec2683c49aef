//! Selects one of a file's audio tracks.

use crate::decode::ffmpeg::{Demuxer, Stream};
use crate::error::{Error, Result};
use crate::limits::Limits;

/// Returns a demuxer for audio track number `track`, or for the best track that has packets.
///
/// `open_demuxer` is called again only if the first packet of the selected track was passed.
pub(super) fn select_track<'a>(
    open_demuxer: impl Fn() -> Result<Demuxer<'a>>,
    track: Option<usize>,
    limits: &Limits,
) -> Result<Demuxer<'a>> {
    let find_requested = |demuxer: &Demuxer<'_>| match track {
        Some(track) => demuxer.audio_streams().nth(track).map(|stream| stream.index()),
        None => find_best_stream(demuxer.audio_streams()),
    };
    let (mut demuxer, mut nonempty_indices) = (open_demuxer()?, Vec::new());
    if demuxer.has_stream_list() && find_requested(&demuxer).is_none() {
        return Err(missing_track_error(track, &demuxer));
    }
    // Some containers reveal a stream, or its codec, only with its first packet.
    while let Some(packet) = demuxer.read_audio_packet()? {
        if !nonempty_indices.contains(&packet.stream()) {
            limits.check_streams(demuxer.stream_count())?;
            if find_requested(&demuxer) == Some(packet.stream()) {
                return Ok(demuxer.select_stream(packet.stream(), Some(packet)));
            }
            nonempty_indices.push(packet.stream());
        }
    }
    let is_nonempty = |stream: &Stream<'_>| nonempty_indices.contains(&stream.index());
    let best = find_best_stream(demuxer.audio_streams().filter(is_nonempty));
    if let (None, Some(best)) = (track, best) {
        let mut demuxer = open_demuxer()?;
        while let Some(packet) = demuxer.read_audio_packet()? {
            if packet.stream() == best {
                return Ok(demuxer.select_stream(best, Some(packet)));
            }
        }
    }
    // A track without packets has no samples. A broadcast may list streams that it never carries.
    match find_requested(&demuxer).filter(|_| demuxer.has_stream_list() || track.is_some()) {
        Some(index) => Ok(demuxer.select_stream(index, None)),
        None => Err(missing_track_error(track, &demuxer)),
    }
}

/// Returns the index of the stream that a player would choose.
fn find_best_stream<'s>(streams: impl Iterator<Item = Stream<'s>>) -> Option<usize> {
    streams.max_by_key(Stream::audio_priority).map(|stream| stream.index())
}

fn missing_track_error(track: Option<usize>, demuxer: &Demuxer<'_>) -> Error {
    let track_count = demuxer.audio_streams().count();
    match track.filter(|_| track_count > 0) {
        Some(track) => Error::argument(format!(
            "track must be less than the number of audio tracks, {track_count}, got {track}"
        )),
        None => Error::media("no audio stream"),
    }
}
