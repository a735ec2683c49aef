// libjpeg's error handler must not return. Its `longjmp` must not cross a Rust frame, so `setjmp`
// and `longjmp` are both in this file. `libjpeg.rs` mirrors the declarations.

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    // Encoders write about ten scans. Each costs a pass over the image, regardless of its length.
    MAX_SCAN_COUNT = 100,
    // Headers are mostly skipped, so they use small reads. Entropy-coded data uses large reads,
    // because libjpeg leaves its fast path for the last few kilobytes of each buffer.
    HEADER_READ_BYTES = 4 << 10,
    PIXEL_READ_BYTES = 128 << 10,
    // Hardware encoders pad their last output burst with arbitrary bytes.
    MAX_STRAY_BYTES = 32,
    // The largest row group that libjpeg outputs. With a smaller request, it makes an extra copy.
    ROWS_PER_CALL = MAX_SAMP_FACTOR,
};

enum status { OK, TRUNCATED, UNSUPPORTED, OUT_OF_MEMORY, WARNING, CORRUPT };

struct header {
    size_t width, height, component_count, decoder_bytes, restart_interval;
    uint64_t exif[2], xmp[2];
};

// The start of the private state of libjpeg-turbo's Huffman decoders, which no header installs.
struct huffman_decoder {
    void (*methods[4])(void);
    boolean is_exhausted;
    size_t bit_buffer;
    int bit_count;
};

typedef size_t read_at_fn(void *source, uint64_t position, uint8_t *buffer, size_t len);

struct shim {
    struct jpeg_decompress_struct jpeg; // First, so that a callback's argument is the shim too.
    struct jpeg_error_mgr errors;
    struct jpeg_source_mgr input;
    struct jpeg_progress_mgr progress;
    jmp_buf jump_buffer;
    enum status status;
    char message[JMSG_LENGTH_MAX];

    read_at_fn *read_at;
    void *source;
    uint64_t position;
    bool is_started, is_past_end, has_scan[MAX_COMPONENTS];
    uint64_t exif[2], xmp[2]; // The offset and length of each block.
    uint8_t buffer[PIXEL_READ_BYTES];
};

static _Noreturn void raise_error(struct shim *shim, enum status status, const char *message) {
    // Any error after the end of the file is caused by truncation.
    shim->status = shim->is_past_end ? TRUNCATED : status;
    snprintf(shim->message, sizeof shim->message, "%s", message);
    longjmp(shim->jump_buffer, 1);
}

static void on_error(j_common_ptr jpeg) {
    struct shim *shim = (struct shim *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    switch (jpeg->err->msg_code) {
    case JERR_OUT_OF_MEMORY:
        raise_error(shim, OUT_OF_MEMORY, message);
    case JERR_ARITH_NOTIMPL:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_FRACT_SAMPLE_NOTIMPL:
    case JERR_IMAGE_TOO_BIG:
    case JERR_SOF_UNSUPPORTED:
        raise_error(shim, UNSUPPORTED, message);
    default:
        raise_error(shim, CORRUPT, message);
    }
}

// Whether the `count` bytes that libjpeg skipped before a marker are padding. Entropy-coded data
// after the last block of a scan means that corruption desynchronized the decoder.
static bool is_padding(struct shim *shim, int count) {
    if (!shim->is_started || count <= MAX_STRAY_BYTES) return true;
    // The sample excludes the marker, which may already have been consumed.
    uint8_t sample[MAX_STRAY_BYTES / 2];
    uint64_t offset = shim->position - shim->input.bytes_in_buffer - MAX_STRAY_BYTES;
    return shim->read_at(shim->source, offset, sample, sizeof sample) == sizeof sample &&
           memcmp(sample, sample + 1, sizeof sample - 1) == 0;
}

// Whether the last block of a scan is followed by 1 bits up to the end of its byte, as the standard
// requires. A desynchronized decoder stops at an arbitrary bit.
static bool has_valid_final_bits(j_decompress_ptr jpeg) {
    if (jpeg->arith_code) return false;
    const struct huffman_decoder *state = (const struct huffman_decoder *)jpeg->entropy;
    size_t mask = (1u << state->bit_count % 8) - 1;
    return !mask || (state->bit_buffer >> state->bit_count / 8 * 8 & mask) == mask;
}

// After most warnings libjpeg synthesizes pixels. These, which cameras cause, lose no data.
static void on_message(j_common_ptr jpeg, int level) {
    struct shim *shim = (struct shim *)jpeg;
    int code = jpeg->err->msg_code, *parameters = jpeg->err->msg_parm.i;
    if (level >= 0 || code == JWRN_ADOBE_XFORM || code == JWRN_JFIF_MAJOR ||
        code == JWRN_NOT_SEQUENTIAL)
        return;
    if (code != JWRN_EXTRANEOUS_DATA) on_error(jpeg);
    if (is_padding(shim, parameters[0])) return;
    if (parameters[1] != JPEG_EOI || shim->is_past_end || !has_valid_final_bits(&shim->jpeg))
        on_error(jpeg);
    snprintf(shim->message, sizeof shim->message,
             "ignored %d extraneous bytes before the end marker of a JPEG file of %ux%u pixels",
             parameters[0], shim->jpeg.image_width, shim->jpeg.image_height);
}

static void on_progress(j_common_ptr jpeg) {
    struct shim *shim = (struct shim *)jpeg;
    if (shim->jpeg.input_scan_number > MAX_SCAN_COUNT)
        raise_error(shim, UNSUPPORTED, "more than 100 scans");
    // A few bytes can encode an entire scan. The read fails after a timeout or cancellation.
    uint8_t byte;
    bool should_poll = shim->jpeg.output_scanline == 0 && shim->jpeg.input_iMCU_row % 64 == 0;
    if (should_poll && !shim->read_at(shim->source, 0, &byte, 1)) raise_error(shim, TRUNCATED, "");
    for (int c = 0; c < shim->jpeg.comps_in_scan; c++)
        shim->has_scan[shim->jpeg.cur_comp_info[c]->component_index] = true;
}

static void do_nothing(j_decompress_ptr jpeg) { (void)jpeg; }

static boolean fill_buffer(j_decompress_ptr jpeg) {
    struct shim *shim = (struct shim *)jpeg;
    size_t max_bytes = shim->is_started ? PIXEL_READ_BYTES : HEADER_READ_BYTES;
    size_t count = shim->read_at(shim->source, shim->position, shim->buffer, max_bytes);
    shim->position += count;
    if (count == 0) {
        // Insert an EOI marker, in case only that is missing. The Huffman decoder warns about a
        // premature one. The arithmetic decoder does not, so it fails here.
        bool is_fatal = shim->is_past_end || !shim->is_started || jpeg->arith_code;
        shim->is_past_end = true;
        if (is_fatal) raise_error(shim, TRUNCATED, "");
        shim->buffer[count++] = 0xff;
        shim->buffer[count++] = JPEG_EOI;
    }
    shim->input.next_input_byte = shim->buffer;
    shim->input.bytes_in_buffer = count;
    return TRUE;
}

static void skip_bytes(j_decompress_ptr jpeg, long count) {
    struct shim *shim = (struct shim *)jpeg;
    if (count <= 0) return;
    size_t buffered_bytes = shim->input.bytes_in_buffer;
    size_t skipped_bytes = (size_t)count < buffered_bytes ? (size_t)count : buffered_bytes;
    shim->input.next_input_byte += skipped_bytes;
    shim->input.bytes_in_buffer -= skipped_bytes;
    shim->position += (size_t)count - skipped_bytes;
}

static void read_bytes(j_decompress_ptr jpeg, uint8_t *output, long count) {
    for (; count > 0; count--) {
        if (jpeg->src->bytes_in_buffer == 0) fill_buffer(jpeg);
        jpeg->src->bytes_in_buffer--;
        *output++ = *jpeg->src->next_input_byte++;
    }
}

// Locates the first EXIF block and the last XMP packet, which are the ones that Pillow uses.
static boolean on_app1(j_decompress_ptr jpeg) {
    struct shim *shim = (struct shim *)jpeg;
    uint8_t length[2], signature[sizeof "http://ns.adobe.com/xap/1.0/"] = {0};
    read_bytes(jpeg, length, sizeof length);
    long len = (length[0] << 8 | length[1]) - (long)sizeof length;
    long signature_bytes = len < (long)sizeof signature ? len : (long)sizeof signature;
    uint64_t range[2] = {shim->position - shim->input.bytes_in_buffer, (uint64_t)len};
    read_bytes(jpeg, signature, signature_bytes);
    if (shim->exif[1] == 0 && len > 6 && memcmp(signature, "Exif", sizeof "Exif") == 0)
        shim->exif[0] = range[0] + 6, shim->exif[1] = range[1] - 6;
    if (memcmp(signature, "http://ns.adobe.com/xap/1.0/", sizeof signature) == 0)
        memcpy(shim->xmp, range, sizeof range);
    skip_bytes(jpeg, len - signature_bytes);
    return TRUE;
}

// libjpeg does not report missing scans. A progressive file may omit refinement scans, unless it
// also lacks its EOI marker.
static void check_scans(struct shim *shim) {
    j_decompress_ptr jpeg = &shim->jpeg;
    for (int c = 0; c < jpeg->num_components; c++) {
        bool is_missing = !shim->has_scan[c];
        for (int k = 0; jpeg->progressive_mode && shim->is_past_end && k < DCTSIZE2; k++)
            is_missing |= jpeg->coef_bits[c][k] != 0;
        if (is_missing) raise_error(shim, CORRUPT, "a colour component has no scan");
    }
}

size_t framefeed_jpeg_get_shim_bytes(void) { return sizeof(struct shim); }

struct shim *framefeed_jpeg_new(read_at_fn *read_at) {
    struct shim *shim = calloc(1, sizeof *shim);
    if (!shim) return NULL;
    shim->read_at = read_at;
    shim->jpeg.err = jpeg_std_error(&shim->errors);
    shim->errors.error_exit = on_error;
    shim->errors.emit_message = on_message;
    shim->progress.progress_monitor = on_progress;
    shim->input.init_source = shim->input.term_source = do_nothing;
    shim->input.fill_input_buffer = fill_buffer;
    shim->input.skip_input_data = skip_bytes;
    shim->input.resync_to_restart = jpeg_resync_to_restart;
    return shim;
}

void framefeed_jpeg_free(struct shim *shim) {
    jpeg_destroy_decompress(&shim->jpeg);
    free(shim);
}

// libjpeg keeps every coefficient of a multi-scan image, and otherwise a few rows of blocks.
static size_t estimate_decoder_bytes(j_decompress_ptr jpeg) {
    size_t bytes = sizeof(struct shim);
    for (int c = 0; c < jpeg->num_components; c++) {
        jpeg_component_info *component = &jpeg->comp_info[c];
        size_t rows = jpeg_has_multiple_scans(jpeg) ? component->downsampled_height : 0;
        bytes += sizeof(JCOEF) * component->downsampled_width * (rows + 2 * DCTSIZE);
    }
    return bytes;
}

int framefeed_jpeg_read_header(struct shim *shim, void *source, struct header *header) {
    j_decompress_ptr jpeg = &shim->jpeg;
    shim->source = source;
    if (setjmp(shim->jump_buffer)) return shim->status;
    jpeg_create_decompress(jpeg);
    jpeg->src = &shim->input;
    jpeg->progress = &shim->progress;
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg->data_precision != 8) raise_error(shim, UNSUPPORTED, "sample precision is not 8 bits");
    if (jpeg->out_color_space == JCS_UNKNOWN)
        raise_error(shim, UNSUPPORTED, "unknown colour space");
    jpeg_calc_output_dimensions(jpeg);
    *header = (struct header){
        .width = jpeg->output_width,
        .height = jpeg->output_height,
        .component_count = (size_t)jpeg->output_components,
        .decoder_bytes = estimate_decoder_bytes(jpeg),
        .restart_interval = jpeg->restart_interval,
        .exif = {shim->exif[0], shim->exif[1]},
        .xmp = {shim->xmp[0], shim->xmp[1]},
    };
    return OK;
}

static void read_rows(struct shim *shim, uint8_t *output, size_t count) {
    j_decompress_ptr jpeg = &shim->jpeg;
    if (!shim->is_started) {
        shim->is_started = true;
        jpeg_start_decompress(jpeg);
        if (jpeg_has_multiple_scans(jpeg)) check_scans(shim);
    }
    size_t pitch = (size_t)jpeg->output_width * (size_t)jpeg->output_components;
    for (size_t y = 0; y < count;) {
        JSAMPROW rows[ROWS_PER_CALL];
        JDIMENSION batch_rows = 0;
        for (; batch_rows < ROWS_PER_CALL && y + batch_rows < count; batch_rows++)
            rows[batch_rows] = output + (y + batch_rows) * pitch;
        y += jpeg_read_scanlines(jpeg, rows, batch_rows);
    }
    if (jpeg->output_scanline == jpeg->output_height) jpeg_finish_decompress(jpeg);
}

int framefeed_jpeg_read_rows(struct shim *shim, void *source, uint8_t *output, size_t count) {
    shim->source = source;
    if (shim->status != OK) return shim->status;
    if (setjmp(shim->jump_buffer)) return shim->status;
    read_rows(shim, output, count);
    bool is_finished = shim->jpeg.output_scanline == shim->jpeg.output_height;
    return is_finished && shim->message[0] ? WARNING : OK;
}

const char *framefeed_jpeg_get_message(const struct shim *shim) { return shim->message; }
