//! The output of `framefeed clips`.

use framefeed::{Clipper, Options, Size, Source, ValueRange};
use safetensors::SafeTensors;

use crate::TestDirectory;

#[test]
fn clips_are_the_videos_followed_by_the_image_sequence() {
    let directory = TestDirectory::new();
    let flags = "--height 20 --width 24 --crop --signed --indices 1,0,1";
    directory
        .run_successfully(&format!("clips photo.jpg clip.mp4 logo.png {flags} -o out.safetensors"));
    let mut clipper = Clipper::default();
    (clipper.size, clipper.crop, clipper.range) =
        (Some(Size::new(24, 20)), true, ValueRange::Signed);
    let images = Source::stills(["photo.jpg", "logo.png"].map(|name| directory.path(name)));
    let sources =
        [directory.path("clip.mp4").into(), images].map(|source| source.select([1, 0, 1]));
    let expected = clipper.clips(sources, &Options::default()).unwrap();

    let bytes = directory.read("out.safetensors");
    let file = SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(file.tensor("clips").unwrap().shape(), [2, 3, 3, 20, 24]);
    assert!(file.tensor("clips").unwrap().data() == expected.as_bytes().unwrap());
    let indices = file.tensor("frame_indices").unwrap();
    assert_eq!(bytemuck::pod_collect_to_vec::<u8, i64>(indices.data()), [1, 0, 1, 1, 0, 1]);
}
