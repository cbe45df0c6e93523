// The Results view: detections with their parts, the summary table, new recordings and downloads.

import { formatTime } from "../shared/timeline.js";
import { addListener, buildUrl, emitEvent, getJson, refreshStatus, sendRequest, state } from "./api.js";
import { getColour } from "./classes.js";
import {
  createElement, createSpan, createSwatch, getElement, hideNotice, renderList, setText, showError, showNotice,
} from "./dom.js";
import { startJob } from "./jobs.js";
import {
  formatRange, getAnnotationItems, getDetectionItems, isAction, player, setLanes, showEmptyView, timeline,
} from "./workspace.js";

const slider = getElement("threshold");
let items = [], userThreshold = null, loadedKey = null, detectionCounts = {};

const getThreshold = () => userThreshold ?? state.status.results.threshold;

function renderView() {
  const { results } = state.status, detections = results && getDetectionItems(getThreshold());
  getElement("downloads").hidden = !results;
  getElement("summary-card").hidden = getElement("detections-card").hidden = !detections;
  if (!results) return showEmptyView("No results yet", "Click a few actions of each class, then press Train.");
  showEmptyView(null);
  slider.value = getThreshold();
  setText(getElement("threshold-value"), getThreshold().toFixed(3));
  for (const link of document.querySelectorAll("[data-file]")) {
    Object.assign(link, { href: buildUrl(`downloads/${link.dataset.file}`, { threshold: getThreshold() }), download: link.dataset.file });
  }
  items = detections?.toSorted((a, b) => a.start - b.start) ?? [];
  setLanes([
    { name: detections ? "Detections" : "Not run yet", items: detections ?? [] },
    { name: "Annotations", items: getAnnotationItems().filter(isAction) },
  ]);
  renderDetections();
  loadSummary().catch(showError);
}

function renderDetections() {
  const currentIndex = items.indexOf(timeline.selectedItem), parts = items[currentIndex]?.parts;
  setText(getElement("detection-count"), items.length.toLocaleString("en"));
  setText(getElement("parts"), parts?.length
    ? `Parts at ${parts.map((time) => formatTime(time, 2)).join(", ")}`
    : items.some((item) => item.parts.length) ? "▾ marks each part of an action. Select one to play it." : "");
  renderList(getElement("detections"), items, {
    currentIndex,
    emptyText: "None with the minimum score.",
    createRow: (item) => [
      { onclick: () => playItem(item) },
      createSwatch(item.colour), createSpan("name", item.label), createSpan("muted", formatRange(item)), createSpan("badge", item.score.toFixed(2)),
    ],
  });
}

const getSummaryKey = () => JSON.stringify([state.recording.name, getThreshold(), state.status.results.id]);
let isSummaryLoading = false;

// At most one request is in flight, however fast the slider moves.
async function loadSummary() {
  const key = getSummaryKey();
  if (isSummaryLoading || key === loadedKey) return;
  isSummaryLoading = true;
  const summary = await getJson("summary", { name: state.recording.name, threshold: getThreshold() })
    .finally(() => { isSummaryLoading = false; });
  [loadedKey, detectionCounts] = [key, summary.counts];
  getElement("summary").replaceChildren(...summary.rows.map((row) => createElement(
    "tr", {},
    createElement("td", {}, createSwatch(getColour(row.label)), row.label),
    createElement("td", {}, String(row.count)),
    ...[row.total_duration, row.mean_duration, row.latency].map((value) => createElement("td", {}, value?.toFixed(2) ?? "–")),
  )));
  emitEvent("detectionCounts");
  await loadSummary();
}

function playItem(item) {
  if (!item) return;
  timeline.setSelection(item);
  timeline.revealRange(item.start, item.end);
  player.playback.playSegment(item.start, item.end);
  renderDetections();
}

async function uploadFiles(files) {
  for (const file of files) {
    showNotice("upload", `Copying ${file.name}…`);
    await sendRequest("recording", { name: file.name, project: state.project.id }, { method: "PUT", body: file })
      .finally(() => hideNotice("upload"));
  }
  await refreshStatus();
  if (state.status.hasModel) await startJob("predict");
}

slider.oninput = () => { userThreshold = slider.valueAsNumber; renderView(); };
addListener("results", () => { userThreshold = null; });
getElement("choose-files").onclick = () => getElement("upload").click();
getElement("upload").onchange = ({ target }) => uploadFiles([...target.files]).catch(showError).finally(() => { target.value = ""; });

export const resultsView = {
  renderView,
  getDetectionCount: (name) => (Object.hasOwn(detectionCounts, name) ? detectionCounts[name] : null),
  timelineCallbacks: { onSelect: renderDetections, onActivate: (item) => (item.annotation ? player.seekTo(item.start) : playItem(item)) },
  keyBindings: {
    ArrowUp: () => playItem(items[Math.max(items.indexOf(timeline.selectedItem) - 1, 0)]),
    ArrowDown: () => playItem(items[items.indexOf(timeline.selectedItem) + 1]),
    Enter: () => playItem(timeline.selectedItem),
  },
};
