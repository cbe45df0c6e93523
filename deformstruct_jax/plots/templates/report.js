// Controls, outcome counts and the paginated list of recordings. `report_timelines.py` documents the data.

const PAGE_SIZE = 20, CLICK_MARGIN_SECONDS = 1;
const CLASS_COLUMN = 2, SCORE_COLUMN = 3, CATEGORY_COLUMN = 4;
const CORRECT = 0, NO_CLICK = 4, FOUND = 0, MISLABELLED = 2, MISSED = 3;
const CONTROL_IDS = ["threshold", "search", "label", "split", "order"];
const getElement = (id) => document.getElementById(id);
const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);
const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);
const formatNumber = (value) => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatScore = (thousandths) => (thousandths / 1000).toFixed(3);
const normalizeText = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const data = JSON.parse(getElement("data").textContent), player = new Player(getElement("player"));
const defaultValues = Object.fromEntries(CONTROL_IDS.map((id) => [id, id === "threshold" ? String(data.threshold) : ""]));
let threshold, classIndex, pageIndex = 0, cards = [];

const hasSelectedClass = (row) => classIndex < 0 || row[CLASS_COLUMN] === classIndex;
const getTargetLane = (reference) => (reference === "truth" ? "truth" : "clicks");
const isWrong = (category, reference) => category !== CORRECT && !(category === NO_CLICK && reference === "incomplete clicks");
const countWrong = (counts, reference) => sumValues(counts.filter((_, category) => isWrong(category, reference)));

function getTargetOutcome(row) {
  for (let outcome = FOUND; outcome < MISSED; outcome++) if (row[SCORE_COLUMN + outcome] >= threshold) return outcome;
  return MISSED;
}

// Returns the rows of the selected class with score >= `threshold`. The lane is sorted by descending score.
function listDetections({ detections = [] }) {
  return detections.slice(0, findFirstIndex(detections, (row) => row[SCORE_COLUMN] < threshold)).filter(hasSelectedClass);
}

function countOutcomes(recordings) {
  const counts = { targets: [0, 0, 0, 0], detections: [0, 0, 0, 0, 0] };
  for (const recording of recordings.filter(({ reference }) => reference)) {
    for (const row of listDetections(recording)) counts.detections[row[CATEGORY_COLUMN]]++;
    for (const row of recording[getTargetLane(recording.reference)]) if (hasSelectedClass(row)) counts.targets[getTargetOutcome(row)]++;
  }
  return counts;
}

// A mislabelled target is counted through its detection, unless the class filter hides that.
function countErrors(recording) {
  const { targets, detections } = countOutcomes([recording]);
  return countWrong(detections, recording.reference) + targets[MISSED] + (classIndex < 0 ? 0 : targets[MISLABELLED]);
}

function countSegments(recording) {
  return recording.pseudo?.filter(hasSelectedClass).length ?? listDetections(recording).length;
}

const SORT_KEYS = { errors: countErrors, segments: countSegments };

// Shows the counts of the first evaluated split among `recordings`. Splits are not comparable, so they are never summed.
function renderOutcomes(recordings) {
  const panel = getElement("errors"), { split, reference } = recordings.find((recording) => recording.reference) ?? {};
  if (!panel) return;
  const countedRecordings = recordings.filter((recording) => recording.reference && recording.split === split);
  const counts = countOutcomes(countedRecordings);
  const formatRate = (values) => (sumValues(values) ? `${((100 * values[0]) / sumValues(values)).toFixed(1)} %` : "–");
  panel.querySelector("h3").textContent = split
    ? `${formatCount(countedRecordings.length, `${split} recording`)}, checked against the ${reference}`
    : "Errors cannot be counted for this selection";
  const precision = reference === "incomplete clicks" ? "" : `precision ${formatRate(counts.detections)} · `;
  getElement("rates").textContent = split ? `${precision}recall ${formatRate(counts.targets)}` : "";
  for (const [group, noun] of [["targets", reference === "truth" ? "action" : "click"], ["detections", "detection"]]) {
    const element = getElement(group), bars = [], entries = [];
    element.hidden = !split;
    for (const [index, [name, definition]] of data.outcomes[getTargetLane(reference)][group].entries()) {
      const bar = Object.assign(document.createElement("i"), { className: `outcome-${index}` }), entry = cloneTemplate("outcome");
      if (group === "detections" && index !== CORRECT && !isWrong(index, reference)) bar.className = "outcome-unknown";
      bar.style.flexGrow = counts[group][index];
      entry.querySelector("i").classList.add(bar.className);
      entry.querySelector("b").textContent = formatNumber(counts[group][index]);
      entry.querySelector("span").textContent = name;
      entry.querySelector("dd").textContent = definition;
      bars.push(bar);
      entries.push(entry);
    }
    element.querySelector("h4").textContent = formatCount(sumValues(counts[group]), noun);
    element.querySelector(".stacked-bar").replaceChildren(...bars);
    element.querySelector("dl").replaceChildren(...entries);
  }
}

function buildLanes(recording) {
  const { reference } = recording, targetLane = reference && getTargetLane(reference), descriptions = data.outcomes[targetLane];
  const createItem = (row, note, isError) => {
    const [start, end, index] = row;
    return { id: row, start, end, label: data.classes[index], colour: getClassColour(index), note, isError };
  };
  const createItems = (lane) => recording[lane]?.filter(hasSelectedClass).map((row) => {
    if (lane !== targetLane) return createItem(row);
    const outcome = getTargetOutcome(row);
    return createItem(row, descriptions.targets[outcome][0], outcome !== FOUND);
  });
  const detections = recording.detections && listDetections(recording).map((row) => {
    const note = `score ${formatScore(row[SCORE_COLUMN])}`, category = row[CATEGORY_COLUMN];
    if (!reference) return createItem(row, note);
    return createItem(row, `${note} · ${descriptions.detections[category][0]}`, isWrong(category, reference));
  });
  const uncodedItems = recording.uncoded.map((span) => ({ id: span, start: span[0], end: span[1], colour: "#98a2b3", isHatched: true }));
  return [
    { name: "clicks", noun: "click", items: createItems("clicks") },
    { name: "intervals", items: createItems("intervals") },
    { name: "negatives", items: createItems("negatives")?.map((item) => ({ ...item, label: `not ${item.label}`, isHatched: true })) },
    { name: "not coded", items: uncodedItems.length && uncodedItems },
    { name: "pseudo-segments", items: createItems("pseudo") },
    { name: "unclicked", items: createItems("unclicked")?.map((item) => ({ ...item, note: "likely action", isOutlined: true })) },
    { name: "detections", noun: "detection", items: detections },
    { name: "truth", noun: "action", items: createItems("truth") },
  ].filter((lane) => lane.items);
}

function createCard(recording) {
  const element = cloneTemplate("recording"), card = { recording, element };
  element.querySelector("h3").textContent = recording.name;
  element.querySelector(".badge").textContent = recording.split;
  Object.assign(element.querySelector(".play"), {
    hidden: !recording.media,
    disabled: !recording.media?.url,
    onclick: () => player.togglePause(card),
    ...(!recording.media?.url && { textContent: "File not found" }),
  });
  element.addEventListener("focusin", () => requestAnimationFrame(() => player.avoidOverlap(element)));
  card.timeline = new Timeline(element.querySelector(".timeline"), {
    duration: recording.duration,
    label: `Timeline of ${recording.name}`,
    keys: { ...KEY_BINDINGS, ...(recording.media?.url && { " ": () => player.togglePause(card) }) },
    onSeek: (time) => player.playRange(card, time),
    onSelect: () => renderSelection(card),
    onActivate: ({ start, end }) => {
      const margin = start === end ? CLICK_MARGIN_SECONDS : 0;
      player.playRange(card, start - margin, end + margin);
    },
  });
  return card;
}

function renderSelection({ element, timeline: { selectedItem } }) {
  element.querySelector(".selection").textContent = selectedItem ? formatItem(selectedItem, " · ") : "";
}

function renderCard(card) {
  const { recording, element, timeline } = card, lanes = buildLanes(recording);
  const counts = lanes.filter((lane) => lane.noun).map((lane) => formatCount(lane.items.length, lane.noun));
  if (recording.reference) counts.push(formatCount(countErrors(recording), "error"));
  element.querySelector(".summary").textContent = [formatTime(recording.duration), ...counts].join(" · ");
  timeline.setLanes(lanes);
  renderSelection(card);
}

function filterRecordings() {
  const query = normalizeText(getElement("search").value), split = getElement("split").value;
  const containsClass = (recording) => classIndex < 0 || listDetections(recording).length ||
    [recording.clicks, recording.truth].some((rows) => rows?.some(hasSelectedClass));
  return data.recordings.filter(
    (recording) => (!split || recording.split === split) && normalizeText(recording.name).includes(query) && containsClass(recording),
  );
}

function sortRecordings(recordings) {
  const getSortKey = SORT_KEYS[getElement("order").value];
  if (!getSortKey) return recordings;
  return recordings.map((recording) => [getSortKey(recording), recording]).sort((a, b) => b[0] - a[0]).map((pair) => pair[1]);
}

// Only the current page is in the DOM. Reused cards keep their zoom, selection and playback.
function renderPage() {
  threshold = Number(getElement("threshold").value);
  classIndex = getElement("label").selectedIndex - 1;
  getElement("threshold-value").textContent = getElement("threshold").ariaValueText = formatScore(threshold);
  const recordings = filterRecordings(), previousCards = cards;
  renderOutcomes(recordings);
  pageIndex = Math.max(Math.min(pageIndex, Math.ceil(recordings.length / PAGE_SIZE) - 1), 0);
  const offset = pageIndex * PAGE_SIZE;
  cards = sortRecordings(recordings).slice(offset, offset + PAGE_SIZE)
    .map((recording) => previousCards.find((card) => card.recording === recording) ?? createCard(recording));
  if (!cards.includes(player.card)) player.closeMedia();
  for (const card of previousCards) if (!cards.includes(card)) card.timeline.disconnectObserver();
  getElement("recordings").replaceChildren(...cards.map((card) => card.element));
  cards.forEach(renderCard);
  getElement("page-range").textContent = recordings.length
    ? `${formatNumber(offset + 1)}–${formatNumber(offset + cards.length)} of ${formatCount(recordings.length, "recording")}`
    : "No recording matches";
  getElement("previous").disabled = offset === 0;
  getElement("next").disabled = offset + PAGE_SIZE >= recordings.length;
}

// The URL's fragment stores the controls and the page, so that Back, a reload and a link restore them.
function saveState() {
  const entries = CONTROL_IDS.map((id) => [id, getElement(id).value]).filter(([id, value]) => value !== defaultValues[id]);
  if (pageIndex) entries.push(["page", pageIndex + 1]);
  history.replaceState(null, "", `#${new URLSearchParams(entries)}`);
}

function restoreState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const id of CONTROL_IDS) {
    const control = getElement(id);
    control.value = parameters.get(id) ?? defaultValues[id];
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  }
  pageIndex = (parseInt(parameters.get("page")) || 1) - 1;
  renderPage();
}

function changePage(pageDelta) {
  pageIndex += pageDelta;
  renderPage();
  saveState();
  cards[0].element.scrollIntoView();
  cards[0].timeline.element.focus({ preventScroll: true });
}

getElement("controls").oninput = ({ target }) => {
  if (target.id !== "threshold") pageIndex = 0;
  renderPage();
  if (target.id !== "threshold") saveState();
};
getElement("threshold").onchange = saveState; // Browsers throttle `replaceState`, so a drag saves only on release.
getElement("controls").onsubmit = (event) => event.preventDefault();
getElement("previous").onclick = () => changePage(-1);
getElement("next").onclick = () => changePage(1);
for (const link of document.querySelectorAll("#findings a")) {
  link.onclick = (event) => {
    event.preventDefault();
    history.pushState(null, "", link.hash);
    restoreState();
    getElement("explorer").scrollIntoView();
    cards[0]?.timeline.element.focus({ preventScroll: true });
  };
}
for (const swatch of document.querySelectorAll("[data-class]")) swatch.style.background = getClassColour(Number(swatch.dataset.class));
addEventListener("popstate", restoreState);
restoreState();
