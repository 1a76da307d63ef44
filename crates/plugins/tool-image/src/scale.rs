//! Turns any picture into one that every provider takes: upright, small, and PNG or JPEG.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};

pub const MAX_FILE_BYTES: usize = 20 << 20;
const MAX_SOURCE_PIXELS: u64 = 64_000_000;
const MAX_SIDE: f64 = 2000.0;
const MAX_PIXELS: f64 = 1_200_000.0;
const MAX_BYTES: usize = 1 << 20;

/// A picture that is ready to send.
pub struct Scaled {
    pub bytes: Vec<u8>,
    pub media_type: &'static str,
    pub size: (u32, u32),
    pub original_size: (u32, u32),
}

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("it is over {} MiB; make a smaller copy", MAX_FILE_BYTES >> 20)]
    TooManyBytes,
    #[error("{0}x{1} is over {most} megapixels; crop it or scale it down", most = MAX_SOURCE_PIXELS / 1_000_000)]
    TooManyPixels(u32, u32),
    #[error("it is not a readable PNG, JPEG, GIF or WebP picture")]
    Unreadable(#[from] image::ImageError),
}

pub fn scale(bytes: Vec<u8>) -> Result<Scaled, ImageError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(ImageError::TooManyBytes);
    }
    let format = image::guess_format(&bytes)?;
    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    let original_size @ (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_SOURCE_PIXELS {
        return Err(ImageError::TooManyPixels(width, height));
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    let (width, height) = (f64::from(width), f64::from(height));
    let factor = (MAX_SIDE / width.max(height)).min((MAX_PIXELS / (width * height)).sqrt());
    if factor < 1.0 {
        let side = |length: f64| ((length * factor) as u32).max(1);
        image = image.thumbnail_exact(side(width), side(height));
    }
    image.apply_orientation(orientation);

    let is_fit = format == ImageFormat::Png
        && factor >= 1.0
        && orientation == Orientation::NoTransforms
        && bytes.len() <= MAX_BYTES;
    let (bytes, media_type) = if is_fit {
        (bytes, "image/png")
    } else {
        encode(&image, format)?
    };
    Ok(Scaled {
        bytes,
        media_type,
        size: (image.width(), image.height()),
        original_size,
    })
}

/// PNG keeps a screenshot's text sharp, so JPEG is for photographs and for what would be too big.
fn encode(
    image: &DynamicImage,
    source: ImageFormat,
) -> image::ImageResult<(Vec<u8>, &'static str)> {
    let mut bytes = Vec::new();
    if source != ImageFormat::Jpeg {
        image.write_to(Cursor::new(&mut bytes), ImageFormat::Png)?;
        if bytes.len() <= MAX_BYTES {
            return Ok((bytes, "image/png"));
        }
    }
    let clear = image.to_rgba8();
    let on_white = RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = clear[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|value| (value * alpha / 255 + 255 - alpha) as u8))
    });
    for quality in [85, 50] {
        bytes.clear();
        JpegEncoder::new_with_quality(&mut bytes, quality).encode_image(&on_white)?;
        if bytes.len() <= MAX_BYTES {
            break;
        }
    }
    Ok((bytes, "image/jpeg"))
}

#[cfg(test)]
mod tests {
    use image::ImageEncoder;

    use super::*;

    fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
        let mut bytes = Vec::new();
        RgbImage::new(width, height)
            .write_to(&mut Cursor::new(&mut bytes), format)
            .unwrap();
        bytes
    }

    fn check(bytes: Vec<u8>, expected: (&str, (u32, u32))) {
        let scaled = scale(bytes).unwrap();
        let decoded = image::load_from_memory(&scaled.bytes).unwrap();
        assert_eq!((scaled.media_type, scaled.size), expected);
        assert_eq!((decoded.width(), decoded.height()), scaled.size);
    }

    #[test]
    fn pictures_keep_their_shape_and_become_png_or_jpeg() {
        check(
            picture(4000, 40, ImageFormat::Png),
            ("image/png", (2000, 20)),
        );
        check(
            picture(1, 8000, ImageFormat::WebP),
            ("image/png", (1, 2000)),
        );
        check(picture(30, 20, ImageFormat::Gif), ("image/png", (30, 20)));
    }

    #[test]
    fn a_photograph_is_turned_upright() {
        let mut bytes = Vec::new();
        let mut encoder = JpegEncoder::new(&mut bytes);
        // One TIFF entry: Orientation (0x112) is 6, a quarter turn.
        encoder
            .set_exif_metadata(
                b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".into(),
            )
            .unwrap();
        encoder.encode_image(&RgbImage::new(30, 20)).unwrap();
        check(bytes, ("image/jpeg", (20, 30)));
    }

    #[test]
    fn a_huge_picture_is_refused_from_its_header() {
        let mut bytes = picture(1, 1, ImageFormat::Gif);
        bytes[6..10].copy_from_slice(&[10_000_u16.to_le_bytes(); 2].concat());
        assert!(matches!(
            scale(bytes),
            Err(ImageError::TooManyPixels(10_000, 10_000))
        ));
    }
}
