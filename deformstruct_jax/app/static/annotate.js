// The Annotate view: adds, moves, relabels and deletes the annotations of one recording.

import { state } from "./api.js";
import { getColour } from "./classes.js";
import { createSpan, createSwatch, getElement, renderList, setText, showError } from "./dom.js";
import { createAnnotation, getAnnotationId, submitEdit } from "./edits.js";
import {
  formatRange, getAnnotationItems, getDetectionItems, isAction, player, setLanes, showEmptyView, timeline,
} from "./workspace.js";

const inspector = getElement("inspector");
const intervalStarts = new Map(); // The start time of each class's unfinished interval.
let items = [], lastLabel = null, inspectedId = null;

const getSelection = () => timeline.selectedItem?.annotation ?? null;
const isZoomed = () => timeline.visibleRange[1] - timeline.visibleRange[0] < 0.9999 * timeline.duration;

function renderView() {
  showEmptyView(null);
  items = getAnnotationItems();
  const selectKind = (kind) => items.filter((item) => item.annotation.kind === kind);
  const [actions, negatives, codedSpans] = ["action", "negative", "coded"].map(selectKind);
  const startMarkers = Array.from(intervalStarts, ([label, start]) => ({ start, end: start, label, colour: getColour(label), isOutlined: true }));
  const detections = getDetectionItems(state.status.results?.threshold);
  setLanes([
    { name: "Clicks", items: actions.filter(({ start, end }) => start === end), isEditable: true },
    { name: "Intervals", items: [...actions.filter(({ start, end }) => start < end), ...startMarkers], isEditable: true },
    negatives.length && { name: "Rejected", items: negatives, isEditable: true },
    codedSpans.length && { name: "Coded", items: codedSpans, isEditable: true, kind: "coded" },
    detections && { name: "Model", items: detections.map((item) => ({ ...item, parts: null, isOutlined: true })) },
  ]);
  renderPanel();
}

function getHint() {
  if (!state.status.classes.length) return "Name each kind of action. It gets a key.";
  if (intervalStarts.size) return `Press Shift and the key again where “${[...intervalStarts.keys()].at(-1)}” ends.`;
  if (getSelection()?.label) return "A key relabels the selection. Esc clears it.";
  const isPartlyCoded = items.some(({ annotation }) => annotation.kind === "coded");
  return `Press the key once inside each action.${isPartlyCoded ? " Only this recording's coded ranges train." : ""}`;
}

function renderPanel() {
  const selection = getSelection(), currentIndex = items.indexOf(timeline.selectedItem), { time } = player;
  setText(getElement("class-hint"), getHint());
  setText(getElement("annotation-count"), items.filter(isAction).length.toLocaleString("en"));
  inspector.hidden = !selection;
  renderList(getElement("annotations"), items, {
    currentIndex,
    centreIndex: currentIndex < 0 ? items.findLastIndex((item) => item.start <= time + 0.001) : currentIndex,
    emptyText: "None in this recording yet.",
    createRow: (item) => [
      { title: item.note, onclick: () => selectItem(item) },
      createSwatch(item.colour), createSpan("name", item.label),
      item.annotation.origin === "model" && createSpan("badge", "model"), createSpan("muted", formatRange(item)),
    ],
  });
  if (selection && inspectedId !== timeline.selectedItem.id) {
    for (const field of ["start", "end"]) inspector[field].value = selection[field];
  }
  inspectedId = timeline.selectedItem?.id;
  renderCodedButton();
}

function renderCodedButton() {
  setText(getElement("mark-coded"), `Mark ${isZoomed() ? "visible range" : "recording"} as coded`);
}

function selectItem(item) {
  if (!item) return;
  player.pausePlayback();
  player.seekTo(item.start);
  timeline.revealRange(item.start, item.end);
  timeline.setSelection(item);
  renderPanel();
}

function selectAdjacentItem(offset) {
  const index = items.indexOf(timeline.selectedItem), { time } = player;
  if (index >= 0) selectItem(items[index + offset]);
  else selectItem(offset > 0 ? items.find((item) => item.start >= time - 0.001) : items.findLast((item) => item.start <= time + 0.001));
}

function clearSelection() {
  timeline.setSelection(null);
  renderPanel();
}

function replaceAnnotation(annotation, changes) {
  const replacement = createAnnotation({ ...annotation, ...changes });
  if (getAnnotationId(replacement) === getAnnotationId(annotation)) return;
  if (replacement.end < replacement.start) return showError(new Error("The end must not precede the start."));
  submitEdit({ remove: [annotation], add: [replacement] });
  timeline.setSelection({ id: getAnnotationId(replacement) });
  renderPanel();
}

function moveSelection(frameOffset) {
  const annotation = getSelection();
  if (!annotation) return;
  const start = player.getFrameTime(annotation.start, frameOffset);
  replaceAnnotation(annotation, { start, end: Math.min(annotation.end + start - annotation.start, state.recording.duration) });
  player.seekTo(start);
}

function setSelectionEdge(edge) {
  if (getSelection()) replaceAnnotation(getSelection(), { [edge]: player.time });
}

function deleteSelection() {
  if (getSelection()) submitEdit({ remove: [getSelection()] });
}

function chooseClass(label, isShiftPressed) {
  const selection = getSelection(), { time } = player;
  lastLabel = label;
  if (isShiftPressed) {
    const start = intervalStarts.get(label);
    if (intervalStarts.delete(label)) submitEdit({ add: [createAnnotation({ label, start: Math.min(start, time), end: Math.max(start, time) })] });
    else intervalStarts.set(label, time);
    renderView();
  } else if (selection?.label && player.isPaused) replaceAnnotation(selection, { label, origin: "person" });
  else submitEdit({ add: [createAnnotation({ label, start: time })] });
}

// A dragged interval takes the class that was used last, and is selected so that a key relabels it.
function createInterval(range, lane) {
  const labels = state.status.classes.map((entry) => entry.label), label = labels.includes(lastLabel) ? lastLabel : labels[0];
  if (!label) return;
  const annotation = createAnnotation(lane.kind === "coded" ? { ...range, kind: "coded" } : { ...range, label });
  submitEdit({ add: [annotation] });
  selectItem(items.find((item) => item.id === getAnnotationId(annotation)));
}

inspector.onsubmit = (event) => {
  event.preventDefault();
  const annotation = getSelection(), start = inspector.start.valueAsNumber, end = inspector.end.valueAsNumber;
  const isMovedClick = annotation.start === annotation.end && end === annotation.end;
  replaceAnnotation(annotation, { start, end: isMovedClick ? start : end });
  getElement("workspace").focus({ preventScroll: true });
};
getElement("delete").onclick = deleteSelection;
getElement("mark-coded").onclick = () => {
  submitEdit({ add: [createAnnotation({ kind: "coded", start: timeline.visibleRange[0], end: timeline.visibleRange[1] })] });
};

export const annotateView = {
  renderView,
  chooseClass,
  resetRecordingState: () => intervalStarts.clear(),
  timelineCallbacks: {
    onSelect: renderPanel,
    onEdit: (item, range) => item.annotation && replaceAnnotation(item.annotation, range),
    onCreate: createInterval,
    onViewChange: renderCodedButton,
  },
  keyBindings: {
    " ": () => { clearSelection(); player.playback.togglePause(); },
    Escape: () => { intervalStarts.clear(); timeline.setSelection(null); renderView(); },
    Enter: () => {
      const { start, end } = timeline.selectedItem ?? {}, margin = start === end ? 1 : 0;
      if (timeline.selectedItem) player.playback.playSegment(start - margin, end + margin);
    },
    ArrowUp: () => selectAdjacentItem(-1),
    ArrowDown: () => selectAdjacentItem(1),
    Delete: deleteSelection,
    Backspace: deleteSelection,
    ",": () => moveSelection(-1),
    ".": () => moveSelection(1),
    "[": () => setSelectionEdge("start"),
    "]": () => setSelectionEdge("end"),
  },
};
