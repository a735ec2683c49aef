//! Each limit is enforced at each entry point, and its error names it.

use framefeed::*;
use test_support::{
    CHECKPOINT, CLIP, FRAME_COUNT, H264, LOGO, MediaFixtures, encode_big_endian, find_box_content,
};

use super::{
    CallResults, call_audio_apis, call_image_apis, call_video_apis, create_clipper,
    create_processor, encode_video_with_audio,
};

fn create_limits(name: &str, value: u64) -> Limits {
    let mut limits = Limits::default();
    limits.set(name, value).unwrap();
    limits
}

/// Asserts that `result` is an error for the limit `name`, and returns the value that exceeded it.
#[track_caller]
fn expect_limit_error<T>(name: &str, result: Result<T>) -> u64 {
    let error = result.err().expect("the limit is exceeded");
    assert!(error.to_string().ends_with(&format!("(limits.{name})")), "{error}");
    let Error::Limit { value, .. } = error else { panic!("{error:?}") };
    value
}

/// Asserts that all `calls` succeed with the limit `name` at `sufficient`, and fail at
/// `insufficient`.
#[track_caller]
fn assert_limit_enforced(
    name: &str,
    [insufficient, sufficient]: [u64; 2],
    calls: impl Fn(Limits) -> CallResults,
) {
    for (call, result) in calls(create_limits(name, sufficient)) {
        result.unwrap_or_else(|error| panic!("{call}: {error}"));
    }
    for (call, result) in calls(create_limits(name, insufficient)) {
        assert!(result.is_err(), "{call} does not enforce {name}");
        assert!(expect_limit_error(name, result) > insufficient);
    }
}

#[test]
fn image_limits_are_enforced() {
    let bytes = LOGO.len() as u64;
    assert_limit_enforced("encoded_bytes", [bytes - 1, bytes], |limits| {
        call_image_apis(LOGO, limits)
    });
    assert_limit_enforced("pixels", [100, 1 << 20], |limits| call_image_apis(LOGO, limits));
    assert_limit_enforced("working_bytes", [100, 1 << 24], |limits| call_image_apis(LOGO, limits));
    assert_limit_enforced("side", [10, 1 << 10], |limits| call_image_apis(LOGO, limits));
    assert_limit_enforced("output_bytes", [100, 1 << 24], |limits| call_image_apis(LOGO, limits));
    expect_limit_error("encoded_bytes", Raster::read_png(LOGO, &create_limits("encoded_bytes", 9)));
}

#[test]
fn video_and_audio_limits_are_enforced() {
    let fixtures = MediaFixtures::new();
    // MP4 and Matroska declare their length, and a transport stream does not.
    for name in ["a.mp4", "a.mkv", "a.ts"] {
        let path = encode_video_with_audio(&fixtures, name);
        let call_all_apis = |limits| {
            [call_video_apis, call_audio_apis]
                .iter()
                .flat_map(|call_apis| call_apis(&path, limits))
                .collect()
        };
        let bytes = path.metadata().unwrap().len();
        assert_limit_enforced("encoded_bytes", [bytes - 1, bytes], call_all_apis);
        assert_limit_enforced("seconds", [1, 3], call_all_apis);
        assert_limit_enforced("streams", [1, 2], call_all_apis);
        assert_limit_enforced("output_bytes", [9000, 1 << 24], call_all_apis);
        assert_limit_enforced("frames", [FRAME_COUNT as u64 - 1, FRAME_COUNT as u64], |limits| {
            call_video_apis(&path, limits)
        });
        assert_limit_enforced("pixels", [96 * 64 - 1, 1 << 20], |limits| {
            call_video_apis(&path, limits)
        });
    }
}

#[test]
fn declared_excess_is_rejected_before_packets_are_read() {
    let fixtures = MediaFixtures::new();
    let video = |name, limits| {
        create_clipper(limits).loader.video(encode_video_with_audio(&fixtures, name))
    };
    assert_eq!(
        expect_limit_error("frames", video("a.mp4", create_limits("frames", 5))),
        FRAME_COUNT as u64
    );
    assert_eq!(expect_limit_error("frames", video("a.ts", create_limits("frames", 5))), 6);
    for name in ["a.flac", "a.wav", "a.m4a", "a.mka", "a.mp3", "a.ogg"] {
        let path = fixtures.run_ffmpeg(name, "-f lavfi -i sine=d=19.5:r=8000", &[]);
        let mut options = AudioOptions::default();
        options.limits = create_limits("seconds", 1);
        assert_eq!(expect_limit_error("seconds", audio_chunks(&path, 1.0, &options)), 20, "{name}");
        options.limits = create_limits("output_bytes", 9);
        assert!(
            expect_limit_error("output_bytes", decode_audio(&path, &options)) > 4 * 16_000 * 19,
            "{name}"
        );
    }
}

#[test]
fn transport_stream_scan_stops_at_the_limit() {
    let fixtures = MediaFixtures::new();
    let path = fixtures.run_ffmpeg("a.ts", &format!("-f lavfi -i color=s=32x32:d=30 {H264}"), &[]);
    assert_eq!(
        expect_limit_error(
            "seconds",
            create_clipper(create_limits("seconds", 5)).loader.video(path)
        ),
        6
    );
}

#[test]
fn implausible_sample_rate_is_rejected() {
    let fixtures = MediaFixtures::new();
    for rate in [16, 16_000_001] {
        let source = format!("-f lavfi -i anullsrc=r={rate}:cl=mono -frames:a 2");
        let error =
            decode_audio(fixtures.run_ffmpeg("a.wav", &source, &[]), &AudioOptions::default());
        assert!(error.unwrap_err().to_string().contains(&format!("Hz, got {rate} Hz")));
    }
}

#[test]
fn duration_limit_applies_when_header_understates_length() {
    let fixtures = MediaFixtures::new();
    let mut file =
        std::fs::read(fixtures.run_ffmpeg("a.flac", "-f lavfi -i sine=d=9", &[])).unwrap();
    // The sample count in STREAMINFO.
    file[22..26].copy_from_slice(&1000_u32.to_be_bytes());
    let path = fixtures.write("understated.flac", file);
    assert_limit_enforced("seconds", [8, 9], |limits| call_audio_apis(&path, limits));
}

#[test]
fn mp4_with_implausible_packet_count_is_rejected() {
    let fixtures = MediaFixtures::new();
    let overstate = |path, kind, words: &[i32]| {
        let mut file = std::fs::read(path).unwrap();
        let offset = find_box_content(&file, kind);
        file[offset..offset + 4 * words.len()].copy_from_slice(&encode_big_endian(words));
        file
    };
    let video = overstate(fixtures.encode_video("a.mp4", H264), b"stsz", &[0, 1, 80_000_000]);
    assert_eq!(expect_limit_error("frames", Video::open(&video)), 80_000_000);
    for box_type in [b"hoov", b"free"] {
        let (mut file, offset) = (video.clone(), find_box_content(&video, b"moov"));
        file[offset - 4..offset].copy_from_slice(box_type);
        assert_eq!(expect_limit_error("frames", Video::open(file)), 80_000_000);
    }
    let fragments = fixtures.encode_video("b.mp4", &format!("{H264} -movflags empty_moov"));
    let audio_file =
        overstate(encode_video_with_audio(&fixtures, "c.mp4"), b"stsz", &[0, 1, 3_000_000]);
    let runs = [0, 0x200].map(|flags| overstate(fragments.clone(), b"trun", &[flags, 3_000_000]));
    for file in runs.into_iter().chain([audio_file]) {
        let audio = decode_audio(&file, &AudioOptions::default());
        for error in [Video::open(&file).unwrap_err(), audio.unwrap_err()] {
            assert!(error.to_string().contains("the mov header lists 30000"), "{error}");
        }
    }
    // PCM audio lists every sample, and a download of it may be truncated.
    let pcm = "-f lavfi -i anullsrc=r=48000:cl=mono:d=60 -c:a pcm_u8 -movflags faststart";
    let pcm = std::fs::read(fixtures.run_ffmpeg("a.mov", pcm, &[])).unwrap();
    assert!(
        decode_audio(&pcm[..99_999], &AudioOptions::default()).unwrap().as_slice().len() > 30_000
    );
}

#[test]
fn start_offset_does_not_count_as_duration() {
    let fixtures = MediaFixtures::new();
    encode_video_with_audio(&fixtures, "a.mp4");
    for (name, options) in [("late.mkv", ""), ("late.mp4", "-movflags frag_keyframe+frag_discont")]
    {
        let path = fixtures.remux("a.mp4", name, &format!("-output_ts_offset 90000 {options}"));
        assert_eq!(Video::open(&path).unwrap().len(), FRAME_COUNT);
        assert!(decode_audio(&path, &AudioOptions::default()).unwrap().as_slice().len() < 40_000);
    }
}

#[test]
fn frame_limit_applies_to_selected_frames() {
    let limits = create_limits("frames", 40);
    let (clipper, processor) = (create_clipper(limits), create_processor(1, limits));
    let (video, too_many_frames) =
        (clipper.loader.video(CLIP).unwrap(), Options::default().num_frames(41));
    let select_too_many = || [Source::from(CLIP).select([0; 41])];
    for result in [
        video.frames(&[0; 41]).map(drop),
        video.sample(too_many_frames.sampling, None, None).map(drop),
        clipper.plan([CLIP], &too_many_frames).map(drop),
        clipper.plan(select_too_many(), &Options::default()).map(drop),
        clipper.plan([Source::stills([LOGO; 41])], &Options::default().num_frames(1)).map(drop),
        processor.videos([CLIP], &too_many_frames).map(drop),
        processor.videos(select_too_many(), &Options::default()).map(drop),
    ] {
        assert_eq!(expect_limit_error("frames", result), 41);
    }
}

#[test]
fn open_video_is_checked_against_the_limits_of_each_call() {
    let video = Video::open(CLIP).unwrap();
    for name in ["pixels", "frames", "seconds", "encoded_bytes"] {
        expect_limit_error(
            name,
            create_clipper(create_limits(name, 1))
                .plan([&video], &Options::default().num_frames(1)),
        );
    }
    let with_audio = Video::open(encode_video_with_audio(&MediaFixtures::new(), "a.mkv")).unwrap();
    for name in ["streams", "working_bytes"] {
        expect_limit_error(
            name,
            create_clipper(create_limits(name, 1)).plan([&with_audio], &Options::default()),
        );
    }
}

#[test]
fn frames_that_grow_mid_stream_are_checked_against_the_limits_of_the_call() {
    let fixtures = MediaFixtures::new();
    let small = fixtures.encode_frames(0..2, "a.h264", H264);
    let large = fixtures.encode_frames(0..2, "b.h264", &format!("{H264} -s 1024x1024"));
    let stream = [small, large].map(|path| std::fs::read(path).unwrap()).concat();
    let video = Video::open(&stream).unwrap();
    for (name, value) in [("working_bytes", 8 << 20), ("pixels", 1 << 19)] {
        for source in [Source::from(&stream), Source::from(&video)] {
            let plan = create_clipper(create_limits(name, value))
                .plan([source], &Options::default())
                .unwrap();
            expect_limit_error(name, plan.execute(Execution::default()));
        }
    }
}

#[test]
fn fifo_read_stops_at_the_limit() {
    let fixtures = MediaFixtures::new();
    let path = fixtures.create_fifo("pipe");
    for name in ["spooled_bytes", "encoded_bytes"] {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut pipe = std::fs::File::create(&path).unwrap();
                std::io::copy(&mut std::io::repeat(0), &mut pipe).unwrap_err()
            });
            assert_eq!(
                expect_limit_error(
                    name,
                    create_clipper(create_limits(name, 5 << 20)).loader.image(&path)
                ),
                (5 << 20) + 1
            );
        });
    }
}

#[test]
fn unknown_limit_name_is_rejected_with_the_choices() {
    let message = Limits::default().set("pixel", 1).unwrap_err().to_string();
    assert!(message.starts_with("unknown limit \"pixel\"; the choices are pixels, side"));
}

#[cfg(feature = "text")]
mod text {
    use serde_json::json;

    use super::*;

    fn load_processor(limits: Limits) -> Result<Processor> {
        let checkpoint = Checkpoint::open(CHECKPOINT, &HubOptions::default())?;
        ProcessorBuilder::from_checkpoint(&checkpoint.limits(limits))?.device(Device::Cpu).build()
    }

    fn render_message(limits: Limits, text: &str, template: Option<&str>) -> Result<()> {
        let mut chat = Chat::new(json!([{"role": "user", "content": text}]));
        chat.template = template.map(String::from);
        load_processor(limits)?.apply_chat_template(&chat, &Access::default()).map(drop)
    }

    #[test]
    fn config_size_limit_is_enforced() {
        let largest = std::fs::metadata("tests/checkpoint/tokenizer.json").unwrap().len();
        let load = |limits| vec![("load", load_processor(limits).map(drop))];
        assert_limit_enforced("config_bytes", [largest - 1, largest], load);
        let template = " ".repeat(largest as usize + 1);
        expect_limit_error(
            "config_bytes",
            render_message(create_limits("config_bytes", largest), "Hi", Some(&template)),
        );
    }

    #[test]
    fn config_that_is_a_fifo_is_rejected_without_blocking() {
        let fixtures = MediaFixtures::new();
        std::fs::rename(fixtures.create_fifo("pipe"), fixtures.path("config.json")).unwrap();
        let message = Processor::from_pretrained(fixtures.path("")).unwrap_err().to_string();
        assert!(message.ends_with("config.json: not a regular file"), "{message}");
    }

    #[test]
    fn prompt_limits_are_enforced() {
        let text = "a".repeat(1000);
        let inputs = |limits| load_processor(limits)?.inputs(Request::new(&text)).map(drop);
        assert_limit_enforced("token_ids", [999, 1000], |limits| vec![("text", inputs(limits))]);
        assert_limit_enforced("prompt_bytes", [999, 1000], |limits| {
            vec![
                ("text", inputs(limits)),
                (
                    "message",
                    render_message(
                        limits,
                        &text["user".len()..],
                        Some("{{ messages[0].content }}"),
                    ),
                ),
                ("template", render_message(limits, "a", Some("{{ messages[0].content * 1000 }}"))),
            ]
        });
    }

    #[test]
    fn all_chat_text_counts_towards_prompt_limit_before_rendering() {
        let (text, processor) =
            ("a".repeat(1000), load_processor(create_limits("prompt_bytes", 999)).unwrap());
        let with_reasoning = Chat::new(json!([{"role": "user", "reasoning_content": text}]));
        let mut with_tools = Chat::new(json!([{"role": "user"}]));
        with_tools.variables.insert("tools".into(), json!([{"name": text}]));
        for mut chat in [with_reasoning, with_tools] {
            chat.template = Some("Hi".into());
            expect_limit_error(
                "prompt_bytes",
                processor.apply_chat_template(&chat, &Access::default()),
            );
        }
    }

    #[test]
    fn template_with_unbounded_time_or_memory_is_stopped() {
        for template in [
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "{% set it = namespace(s='a') %}{% for a in range(64) %}{% set it.s = it.s ~ it.s %}{% endfor %}",
        ] {
            expect_limit_error(
                "template_steps",
                render_message(create_limits("template_steps", 200_000), "Hi", Some(template)),
            );
        }
        let indented =
            render_message(Limits::default(), "Hi", Some("{{ [1] | tojson(indent=10**12) }}"));
        assert!(indented.unwrap_err().to_string().contains("indents by at most"));
        for (growth, expected_message) in [("[[[it.s]]]", "nested"), ("[it.s, it.s]", "at most")] {
            let grow =
                format!("{{% for a in range(60) %}}{{% set it.s = {growth} %}}{{% endfor %}}");
            let template = format!("{{% set it = namespace(s=1) %}}{grow}{{{{ it.s | tojson }}}}");
            let error = render_message(Limits::default(), "Hi", Some(&template)).unwrap_err();
            assert!(error.to_string().contains(expected_message), "{error}");
        }
    }
}
