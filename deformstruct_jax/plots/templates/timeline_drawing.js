// Draws a Timeline on its canvas.

const LABEL_COLOUR = "#10141c";
const TICK_INTERVALS = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];
const THEME_PROPERTIES = ["lane", "muted", "border", "foreground", "error", "accent"];

// Draws the lanes, axis and selection. `drag` is the pointer's gesture in progress, or null.
function drawTimeline(timeline, drag) {
  const { canvas, width } = timeline, [start, end] = timeline.visibleRange;
  const context = canvas.getContext("2d"), style = getComputedStyle(canvas);
  const theme = Object.fromEntries(THEME_PROPERTIES.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  canvas.width = width * devicePixelRatio;
  canvas.height = (timeline.lanesHeight + AXIS_HEIGHT) * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle", fillStyle: theme.lane });
  for (const { top, height } of timeline.layouts) context.fillRect(0, top, width, height);
  drawAxis(timeline, context, theme);
  for (const { lane, rows, top, height } of timeline.layouts) {
    if (lane.draw) {
      context.save();
      context.translate(0, top);
      context.beginPath();
      context.rect(0, 0, width, height);
      context.clip();
      context.beginPath();
      lane.draw(context, { start, end, width, height });
      context.restore();
    }
    rows.forEach((row, rowIndex) => drawRow(timeline, context, row, top + rowIndex * ROW_HEIGHT, theme));
  }
  drawSelection(timeline, context, drag, theme);
  if (drag?.range && !drag.item) {
    const [left, right] = getExtent(timeline, drag.range), layout = drag.mode === "create" && drag.layout;
    Object.assign(context, { globalAlpha: 0.25, fillStyle: theme.accent });
    context.fillRect(left, layout ? layout.top : 0, right - left, layout ? layout.height : timeline.lanesHeight);
  }
}

function getExtent(timeline, { start, end }) {
  const margin = start === end ? 20 : 3;
  return [start, end].map((time) => clamp(timeline.convertTimeToX(time), -margin, timeline.width + margin));
}

function drawAxis(timeline, context, theme) {
  const [start, end] = timeline.visibleRange, minInterval = (80 * (end - start)) / timeline.width;
  const interval = TICK_INTERVALS.find((value) => value >= minInterval) ?? Math.ceil(minInterval / 86400) * 86400;
  for (let index = Math.ceil(start / interval); index * interval < end; index++) {
    const x = Math.round(timeline.convertTimeToX(index * interval)), text = formatTime(index * interval, (interval < 1) + (interval < 0.1));
    context.fillStyle = theme.border;
    context.fillRect(x, 0, 1, timeline.lanesHeight + 12);
    context.fillStyle = theme.muted;
    if (x + 4 + context.measureText(text).width < timeline.width) context.fillText(text, x + 4, timeline.lanesHeight + 7);
  }
}

// Skips items that end in a pixel column that is already drawn, so the number of canvas calls is bounded by the width.
function drawRow(timeline, context, { items, maxEnds }, top, theme) {
  const startTime = timeline.convertXToTime(-POINT_RADIUS), endTime = timeline.convertXToTime(timeline.width + POINT_RADIUS);
  const pixelDuration = timeline.visibleDuration / timeline.width;
  let previousItem = null;
  for (let index = findFirstIndex(maxEnds, (end) => end >= startTime); items[index]?.start <= endTime; index++) {
    const item = items[index];
    if (item.end < startTime || item === timeline.selectedItem) continue;
    const isCovered = previousItem && item.start - previousItem.start < pixelDuration && item.end - previousItem.end < pixelDuration;
    if (isCovered && (previousItem.isError || !item.isError)) continue;
    drawItemWithParts(timeline, context, (previousItem = item), top, theme);
  }
}

function drawItemWithParts(timeline, context, item, top, theme) {
  const [left, right] = getExtent(timeline, item);
  drawItem(context, item, left, right, top, theme);
  if (!item.parts || right - left < 16) return;
  context.fillStyle = item.isOutlined ? theme.foreground : LABEL_COLOUR;
  for (const x of item.parts.map((time) => timeline.convertTimeToX(time))) {
    context.fill(new Path2D(`M${x - 3.5} ${top + 1}h7l-3.5 5z`));
  }
}

function drawSelection(timeline, context, drag, theme) {
  if (!timeline.selectedItem) return;
  const layout = timeline.layouts[timeline.laneIndex];
  const top = layout.top + ROW_HEIGHT * layout.rows.findIndex((row) => row.items.includes(timeline.selectedItem));
  const item = { ...timeline.selectedItem, ...(drag?.item && drag.range) };
  const [left, right] = getExtent(timeline, item), padding = item.start === item.end ? 8 : 0;
  drawItemWithParts(timeline, context, item, top, theme);
  Object.assign(context, { strokeStyle: theme.foreground, lineWidth: 2 });
  context.strokeRect(left - padding, top + 1, Math.max(right - left - 1, 1) + 2 * padding, ROW_HEIGHT - 2);
}

function drawItem(context, item, left, right, top, theme) {
  const middle = top + ROW_HEIGHT / 2, isPoint = item.start === item.end, width = Math.max(right - left - 1, 1);
  context.fillStyle = context.strokeStyle = item.colour ?? theme.accent;
  const isTranslucent = item.isOutlined || item.isHatched;
  context.globalAlpha = isTranslucent ? 0.25 : 1;
  if (isPoint) {
    context.beginPath();
    context.arc(left, middle, POINT_RADIUS, 0, 2 * Math.PI);
    context.fill();
    if (!isTranslucent) context.strokeStyle = theme.foreground;
  } else context.fillRect(left, top + 1, width, ROW_HEIGHT - 2);
  context.globalAlpha = 1;
  if (isPoint) context.stroke();
  else if (item.isOutlined) context.strokeRect(left + 0.5, top + 1.5, width - 1, ROW_HEIGHT - 3);
  if (item.isHatched && !isPoint) {
    context.beginPath();
    for (let x = left; x + 6 <= right; x += 6) { context.moveTo(x, top + ROW_HEIGHT - 2); context.lineTo(x + 5, top + 2); }
    context.stroke();
  }
  if (width > 24 && item.label && context.measureText(item.label).width < width - 8) {
    context.fillStyle = isTranslucent ? theme.foreground : LABEL_COLOUR;
    context.fillText(item.label, left + 4, middle);
  }
  if (item.isError) {
    context.fillStyle = theme.lane;
    if (!isPoint) context.fillRect(left, top + ROW_HEIGHT - 5, width, 1);
    context.fillStyle = theme.error;
    context.fillRect(isPoint ? left - 6 : left, top + ROW_HEIGHT - 4, isPoint ? 12 : width, 3);
  }
}
