//! The commands in the manual run as written.

use crate::TestDirectory;

#[test]
fn every_example_writes_its_file() {
    let directory = TestDirectory::new();
    let sources = "-f lavfi -i testsrc2=s=64x64:r=2 -f lavfi -i sine=r=16000 -t 91";
    directory.run_ffmpeg("talk.mp4", sources, &[]);
    for name in ["a.mp4", "b.mp4"] {
        directory.write(name, directory.read("talk.mp4"));
    }
    for page in [
        include_str!("../../README.md"),
        include_str!("../../docs/audio.md"),
        include_str!("../../docs/clips.md"),
    ] {
        let lines = page.lines().map(|line| line.trim_start_matches("$ "));
        let examples = lines
            .filter_map(|line| line.strip_prefix("framefeed "))
            .filter(|line| line.contains(" -o "));
        let output_sizes = examples.map(|line| {
            directory.run_successfully(line);
            directory
                .read(line.split(' ').find(|word| word.ends_with(".safetensors")).unwrap())
                .len()
        });
        assert!(output_sizes.min() > Some(1000));
    }
}
