// A timeline lane that shows the spectrogram or the traces of the visible range.

import { getClassColour } from "../shared/timeline.js";
import { getJson } from "./api.js";
import { showError } from "./dom.js";

const MAX_BIN_COUNT = 4096, MIN_HEIGHT = 140;
const SPECTROGRAM_COLOURS = [[12, 15, 30], [66, 30, 118], [176, 54, 122], [250, 136, 92], [252, 250, 190]];

// `levels` is base64 of one byte per pixel, in rows from the highest band to the lowest.
function createSpectrogramImage({ levels, columnCount }) {
  const bytes = atob(levels), image = new ImageData(columnCount, bytes.length / columnCount);
  for (let index = 0; index < bytes.length; index++) {
    const position = (bytes.charCodeAt(index) / 256) * (SPECTROGRAM_COLOURS.length - 1), stop = Math.floor(position);
    for (let channel = 0; channel < 3; channel++) {
      const low = SPECTROGRAM_COLOURS[stop][channel], high = SPECTROGRAM_COLOURS[stop + 1][channel];
      image.data[4 * index + channel] = low + (position - stop) * (high - low);
    }
    image.data[4 * index + 3] = 255;
  }
  const canvas = new OffscreenCanvas(image.width, image.height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function drawSpectrogram(context, { start, end, image, spectrogram: { frequencies } }, convertTimeToX, height) {
  context.drawImage(image, convertTimeToX(start), 0, convertTimeToX(end) - convertTimeToX(start), height);
  context.fillStyle = "#fff";
  for (const fraction of [0.2, 0.5, 0.8]) {
    const frequency = frequencies[Math.floor(fraction * frequencies.length)];
    context.fillText(`${(frequency / 1000).toPrecision(2)} kHz`, 6, (1 - fraction) * height);
  }
}

// Each trace has a row, and is scaled to the loaded range. A null value is a gap.
function drawTraces(context, { times, traces }, convertTimeToX, height) {
  const rowHeight = height / traces.length, style = getComputedStyle(context.canvas);
  traces.forEach(({ name, minimum, maximum }, traceIndex) => {
    const low = Math.min(...minimum.filter(Number.isFinite)), range = Math.max(...maximum.filter(Number.isFinite)) - low;
    const convertValueToY = (value) => (traceIndex + 0.92 - 0.84 * (range ? (value - low) / range : 0.5)) * rowHeight;
    context.beginPath();
    times.forEach((time, index) => {
      if (minimum[index] === null) return;
      const x = convertTimeToX(time);
      context[minimum[index - 1] === null ? "moveTo" : "lineTo"](x, convertValueToY(minimum[index]));
      context.lineTo(x, convertValueToY(maximum[index]));
    });
    Object.assign(context, { strokeStyle: getClassColour(traceIndex % 6), lineWidth: 1.25, lineJoin: "round" });
    context.stroke();
    Object.assign(context, { strokeStyle: style.getPropertyValue("--lane"), fillStyle: style.getPropertyValue("--foreground"), lineWidth: 3 });
    context.strokeText(name, 4, traceIndex * rowHeight + 8);
    context.fillText(name, 4, traceIndex * rowHeight + 8);
  });
}

// Loads one visible range on each side as well, so that playback and panning rarely wait. `requestDraw` follows a load.
export function createSignalLane({ name, kind, duration }, requestDraw) {
  let display = null, isLoading = false;

  async function loadDisplay({ start, end, width }) {
    const length = end - start, range = { start: Math.max(start - length, 0), end: Math.min(end + length, duration) };
    const binCount = Math.min(Math.ceil((width * (range.end - range.start)) / length), MAX_BIN_COUNT);
    isLoading = true; // It stays true after an error, which would otherwise repeat on every draw.
    const response = await getJson("display", { name, ...range, binCount });
    display = { ...response, ...range, visibleLength: length, image: response.spectrogram && createSpectrogramImage(response.spectrogram) };
    isLoading = false;
    requestDraw();
  }

  function draw(context, view) {
    const { start, end, width, height } = view;
    const isCurrent = display && display.start <= start && display.end >= Math.min(end, duration) && end - start > 0.7 * display.visibleLength;
    if (!isCurrent && !isLoading) loadDisplay(view).catch(showError);
    if (!display) return;
    (display.image ? drawSpectrogram : drawTraces)(context, display, (time) => ((time - start) / (end - start)) * width, height);
  }

  const height = Math.max(Math.round(innerHeight * (innerWidth > 1040 ? 0.55 : 0.3)), MIN_HEIGHT);
  return { name: { audio: "Spectrogram", features: "Features", pose: "Pose" }[kind] ?? "Signals", height, draw };
}
