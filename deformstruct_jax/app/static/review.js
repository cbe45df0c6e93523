// The Review view: plays each item of the queue in a loop, and converts decisions to annotations.

import { formatTime } from "../shared/timeline.js";
import { getJson, state } from "./api.js";
import { getColour } from "./classes.js";
import { createSpan, createSwatch, getElement, renderList, setText, showError } from "./dom.js";
import { createAnnotation, submitEdit, waitUntilSaved } from "./edits.js";
import {
  formatRange, getAnnotationItems, isAction, openRecording, player, setLanes, showEmptyView, timeline,
} from "./workspace.js";

const REASONS = { unclicked: "Likely action without a click", doubtful: "Doubtful detection", disputed: "Disputed click" };
const MAX_LOOP_MARGIN = 1; // Seconds of context on each side.

// Each item also has `id`, `decision` (null or its description) and `range` (null or the edited boundaries).
let queue = [], currentIndex = -1, isLoading = false, isItemOpen = false, loadCount = 0;

async function loadQueue() {
  const loadIndex = ++loadCount;
  [queue, currentIndex, isLoading, isItemOpen] = [[], -1, true, false];
  renderView();
  await waitUntilSaved();
  const items = await getJson("queue");
  if (loadIndex !== loadCount) return;
  queue = items.map((item) => ({ ...item, id: JSON.stringify([item.video, item.time, item.label]), decision: null, range: null }));
  isLoading = false;
  if (state.view === "review") await openItem(queue.length ? 0 : -1);
}

async function openItem(index) {
  const item = queue[index];
  [currentIndex, isItemOpen] = [index, false];
  renderView();
  if (!item || !(await openRecording(item.video)) || item !== queue[currentIndex] || state.view !== "review") return;
  isItemOpen = true;
  const { start, end } = item.range ?? item, margin = Math.max(1.5 * (end - start), state.recording.kind === "audio" ? 0.3 : 2);
  renderView();
  timeline.setVisibleRange(start - margin, end + margin);
  playItem(item);
}

function playItem(item) {
  const { start, end } = item.range ?? item, margin = Math.min((end - start) / 4 || MAX_LOOP_MARGIN, MAX_LOOP_MARGIN);
  player.playback.playSegment(start - margin, Math.min(end + margin, state.recording.duration), true);
}

function renderView() {
  const item = queue[currentIndex], decidedCount = queue.filter((entry) => entry.decision).length;
  setText(getElement("queue-count"), queue.length ? `${decidedCount} of ${queue.length} decided` : "");
  setText(getElement("class-hint"), item ? "Another class? Press its key." : "");
  renderList(getElement("queue"), queue, {
    currentIndex,
    emptyText: isLoading ? "Loading…" : "Nothing to review.",
    createRow: (entry, index) => [
      { className: entry.decision ? "is-decided" : "", onclick: () => openItem(index).catch(showError) },
      createSwatch(getColour(entry.label)), createSpan("name", entry.label), createSpan("muted", entry.decision ?? entry.reason),
      createSpan("muted name", `${formatTime(entry.time)} · ${entry.video}`),
    ],
  });
  getElement("decision").hidden = !item;
  if (item) return renderItem(item);
  if (isLoading) showEmptyView("Loading the queue…");
  else if (!state.status.results) showEmptyView("No model yet", "Click a few actions of each class, then press Train. The model's suggestions appear here.");
  else showEmptyView("Nothing left to review", decidedCount ? "Press Train to learn from these decisions." : "Annotate more recordings, or see the results.");
}

function renderItem(item) {
  const range = item.range ?? item, rivalText = item.rival ? `The model suggests “${item.rival}”.` : "The model finds no such action.";
  showEmptyView(null);
  setText(getElement("decision-reason"), REASONS[item.reason]);
  setText(getElement("decision-question"), `Is this “${item.label}”?`);
  setText(getElement("decision-details"), [
    `${formatRange(range)}.`, item.click ? rivalText : `Score ${item.score.toFixed(2)}.`,
    item.decision ? `Already ${item.decision}; Undo reverts that.` : item.range ? "These boundaries will be saved." : "Drag an edge to give exact boundaries.",
  ].join(" "));
  const buttonTexts = { accept: item.range ? "Accept as interval" : item.click ? "Keep the click" : "Accept", reject: item.click ? "Delete" : "Reject" };
  for (const [id, text] of Object.entries(buttonTexts)) {
    getElement(id).firstElementChild.textContent = text;
    getElement(id).disabled = !isItemOpen || Boolean(item.decision);
  }
  if (!isItemOpen) return setLanes([{ name: "Suggestion", items: [] }, { name: "Annotations", items: [] }]);
  setLanes([
    { name: "Suggestion", isEditable: !item.decision, items: [{ id: "suggestion", start: range.start, end: range.end, label: item.label, colour: getColour(item.label) }] },
    { name: "Annotations", items: getAnnotationItems().filter((entry) => isAction(entry) || entry.annotation.kind === "negative") },
  ]);
}

// Returns the edit for `label`, which is the class that the user saw, or null for a rejection.
function buildEdit({ click, rival, range, time, ...item }, label) {
  if (label === null) {
    return click ? { remove: [click] } : { add: [createAnnotation({ start: item.start, end: item.end, ...range, label: item.label, kind: "negative" })] };
  }
  const isKept = label === item.label, isSuggested = click ? label === rival : isKept;
  const action = createAnnotation({ start: time, ...range, label, origin: isSuggested ? "model" : isKept ? "confirmed" : "person" });
  if (click) return { remove: [click], add: [action] };
  // The negative records that the suggested class is absent at this instant.
  const negative = createAnnotation({ start: (action.start + action.end) / 2, label: item.label, kind: "negative" });
  return { add: isKept ? [action] : [action, negative] };
}

function decideItem(label) {
  const item = queue[currentIndex];
  if (!isItemOpen || item.decision) return;
  item.decision = item.lastDecision = label === null ? "rejected" : label === item.label ? "accepted" : "relabelled";
  submitEdit({ ...buildEdit(item, label), reviewItemId: item.id });
  const nextIndex = queue.findIndex((entry, index) => index > currentIndex && !entry.decision);
  openItem(nextIndex < 0 ? queue.findIndex((entry) => !entry.decision) : nextIndex).catch(showError);
}

function editRange(changes) {
  const item = queue[currentIndex];
  if (!isItemOpen || item.decision) return;
  const range = { start: item.start, end: item.end, ...item.range, ...changes };
  if (range.start < range.end) item.range = range;
  renderView();
  if (!player.isPaused) playItem(item);
}

const openAdjacentItem = (offset) => queue[currentIndex + offset] && openItem(currentIndex + offset).catch(showError);
const acceptItem = () => decideItem(queue[currentIndex]?.label), rejectItem = () => decideItem(null);
getElement("accept").onclick = acceptItem;
getElement("reject").onclick = rejectItem;
getElement("skip").onclick = () => openAdjacentItem(1);

export const reviewView = {
  renderView,
  loadQueue,
  chooseClass: decideItem,
  get hasItems() { return currentIndex >= 0; },
  showRevertedEdit({ reviewItemId }, source) {
    const index = queue.findIndex((item) => item.id === reviewItemId);
    if (index < 0) return;
    queue[index].decision = source === "undo" ? null : queue[index].lastDecision;
    openItem(index).catch(showError);
  },
  timelineCallbacks: { onEdit: (_, range) => editRange(range) },
  keyBindings: {
    " ": () => (player.isPaused && isItemOpen && !player.playback.segment ? playItem(queue[currentIndex]) : player.playback.togglePause()),
    Enter: acceptItem,
    Delete: rejectItem,
    Backspace: rejectItem,
    ArrowUp: () => openAdjacentItem(-1),
    ArrowDown: () => openAdjacentItem(1),
    "[": () => editRange({ start: player.time }),
    "]": () => editRange({ end: player.time }),
    Escape: () => {
      if (isItemOpen) queue[currentIndex].range = null;
      renderView();
    },
  },
};
