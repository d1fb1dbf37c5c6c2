//! The images of a packet, and exact colours read from them.

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workspace;

pub const VISION_SERVER: &str = "zai-mcp-server";
const IMAGE_ENDINGS: [&str; 6] = ["bmp", "gif", "jpg", "jpeg", "png", "webp"];
const MAX_PIXEL_BYTES: usize = 50_000_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Vision {
    /// The task cannot be done without seeing the images.
    pub required: bool,
    /// Relative to the workspace.
    pub image_files: Vec<String>,
    pub color_samples: Vec<ColorSample>,
    /// The MCP server that describes images to a model that cannot see.
    pub service: String,
}

impl Default for Vision {
    fn default() -> Self {
        Self { required: false, image_files: Vec::new(), color_samples: Vec::new(), service: VISION_SERVER.to_owned() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ColorSample {
    pub name: String,
    pub image: String,
    pub x: u32,
    pub y: u32,
    /// `#RRGGBB`.
    pub hex: String,
    pub rgba: [u8; 4],
}

impl fmt::Display for ColorSample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} (alpha {}, at {},{} in {})", self.name, self.hex, self.rgba[3], self.x, self.y, self.image)
    }
}

impl Vision {
    /// Adds an image, and returns its path relative to the workspace.
    pub fn add_image(&mut self, image: &str, root: &Path) -> Result<String, String> {
        let path = workspace::resolve(root, image.as_ref()).ok().flatten().filter(|path| root.join(path).is_file());
        let path = path.ok_or_else(|| format!("the image {image} is not a file in the workspace"))?;
        if !path.extension().is_some_and(|ending| IMAGE_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)))
        {
            return Err(format!("the image {image} must be one of: {}", IMAGE_ENDINGS.join(", ")));
        }
        let path = workspace::display(&path);
        if !self.image_files.contains(&path) {
            self.image_files.push(path.clone());
        }
        self.required = true;
        Ok(path)
    }

    /// Reads the pixel that `name=image.png@x,y` names.
    pub fn add_sample(&mut self, sample: &str, root: &Path) -> Result<(), String> {
        let parsed = || {
            let (name, rest) = sample.split_once('=')?;
            let (image, (x, y)) =
                rest.rsplit_once('@').and_then(|(image, point)| Some((image, point.split_once(',')?)))?;
            let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
            is_name.then_some((name, image, x.trim().parse().ok()?, y.trim().parse().ok()?))
        };
        let (name, image, x, y) =
            parsed().ok_or_else(|| format!("write the sample `{sample}` as NAME=IMAGE.png@X,Y"))?;
        let image = self.add_image(image, root)?;
        let rgba = pixel(&root.join(&image), x, y).map_err(|fault| format!("cannot sample {image}: {fault}"))?;
        let hex = format!("#{}", hex::encode_upper(&rgba[..3]));
        self.color_samples.push(ColorSample { name: name.to_owned(), image, x, y, hex, rgba });
        Ok(())
    }
}

fn pixel(path: &Path, x: u32, y: u32) -> Result<[u8; 4], Box<dyn std::error::Error>> {
    let mut decoder = png::Decoder::new(BufReader::new(File::open(path)?));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let size = reader
        .output_buffer_size()
        .filter(|&size| size <= MAX_PIXEL_BYTES)
        .ok_or("it has more than 50 MB of pixels")?;
    let mut pixels = vec![0; size];
    let frame = reader.next_frame(&mut pixels)?;
    if x >= frame.width || y >= frame.height {
        return Err(format!("it is {} by {} pixels, counted from 0", frame.width, frame.height).into());
    }
    let samples = frame.color_type.samples();
    Ok(match pixels[y as usize * frame.line_size + x as usize * samples..][..samples] {
        [grey] => [grey, grey, grey, u8::MAX],
        [grey, alpha] => [grey, grey, grey, alpha],
        [red, green, blue] => [red, green, blue, u8::MAX],
        [red, green, blue, alpha] => [red, green, blue, alpha],
        _ => return Err("its colour type is unknown".into()),
    })
}
