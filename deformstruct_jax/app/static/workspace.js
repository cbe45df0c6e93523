// The player and the timeline that all views share, and the loading of a recording into them.

import { Timeline, formatTime } from "../shared/timeline.js";
import { emitEvent, getJson, state } from "./api.js";
import { getColour } from "./classes.js";
import { getElement } from "./dom.js";
import { forEachAnnotation, loadAnnotations } from "./edits.js";
import { Player } from "./player.js";
import { createSignalLane } from "./signal_lane.js";

const INITIAL_VISIBLE_SECONDS = { video: 600, audio: 8 }, DEFAULT_VISIBLE_SECONDS = 120;

// The active view sets the callbacks onSelect, onEdit and onCreate in `timeline.options`.
export const timeline = new Timeline(getElement("timeline"), { duration: 1, keys: {}, onSeek: (time) => player.seekTo(time) });
export const player = new Player((time) => timeline.setPlayhead(time));

let signalLane = null, requestedName = null, detections = null;

// Returns false if a later call superseded this one.
export async function openRecording(name) {
  requestedName = name;
  if (state.recording?.name === name) return true;
  const recording = await getJson("recording", { name });
  if (requestedName !== name) return false;
  if (state.recording?.name === name) return true;
  state.recording = recording;
  detections = null;
  signalLane = recording.kind === "video" || recording.error ? null : createSignalLane(recording, () => timeline.requestDraw());
  const rate = recording.kind === "video" && `${Number(recording.fps.toFixed(2))} fps`;
  getElement("recording-name").textContent = name;
  getElement("recording-details").textContent =
    [recording.kind, rate, recording.isTest && "held out from training"].filter(Boolean).join(" · ");
  timeline.setSelection(null);
  timeline.setDuration(recording.duration);
  timeline.setVisibleRange(0, INITIAL_VISIBLE_SECONDS[recording.kind] ?? DEFAULT_VISIBLE_SECONDS);
  player.loadRecording();
  const loading = Promise.all([loadAnnotations(), loadDetections()]);
  emitEvent("recording");
  await loading;
  return requestedName === name;
}

export async function loadDetections() {
  const { recording } = state;
  if (!recording || !state.status.results) return;
  const response = await getJson("detections", { name: recording.name });
  if (recording !== state.recording) return;
  detections = response;
  emitEvent("detections");
}

// Returns the timeline items of the detections with at least `minScore`, or null if the model has not run on the recording.
export function getDetectionItems(minScore) {
  return detections?.filter(({ score }) => score >= minScore).map((detection) => ({
    ...detection,
    id: `${detection.label} ${detection.start} ${detection.end}`,
    colour: getColour(detection.label),
    note: `score ${detection.score.toFixed(2)}`,
    parts: detection.parts.filter((time) => time !== null),
  })) ?? null;
}

// The items are cached by annotation, so that an edit in a long recording creates only its own.
let itemCache = new WeakMap();
export const clearItemCache = () => { itemCache = new WeakMap(); };

function createAnnotationItem(id, annotation) {
  const { start, end, label, kind, origin } = annotation, isNegative = kind === "negative";
  const item = {
    id, annotation, start, end, isHatched: isNegative, isOutlined: isNegative || kind === "coded",
    label: kind === "coded" ? "coded" : isNegative ? `not ${label || "any action"}` : label,
    colour: getColour(label),
    note: origin === "model" ? "accepted from the model" : "",
  };
  itemCache.set(annotation, item);
  return item;
}

// Returns the timeline items of the current recording's annotations, sorted by start.
export function getAnnotationItems() {
  const items = [];
  forEachAnnotation((annotation, id) => items.push(itemCache.get(annotation) ?? createAnnotationItem(id, annotation)));
  return items.sort((a, b) => a.start - b.start || a.end - b.end);
}

export const isAction = ({ annotation }) => annotation.kind === "action";

export const formatRange = ({ start, end }) => [...new Set([start, end])].map((time) => formatTime(time, 2)).join("–");

export function setLanes(lanes) {
  timeline.setLanes([signalLane, ...lanes].filter(Boolean));
}

// Shows a message instead of the player, or the player if `title` is null.
export function showEmptyView(title, text = "") {
  const element = getElement("empty-view");
  element.hidden = title === null;
  getElement("player").hidden = title !== null;
  [element.firstElementChild.textContent, element.lastElementChild.textContent] = [title, text];
  if (title !== null) player.pausePlayback();
}
