// A zoomable timeline of one recording, for the report and the annotation app. Its styles are in timeline.css.
// plots/timeline_script.py joins the timeline_*.js files into one ES module without imports. All times are in seconds.
//
// Lane: { name, items, rowCount, isEditable }, or { name, height, draw(context, { start, end, width, height }) }
//       for a signal. `rowCount` fixes the lane's height; by default it grows to MAX_ROW_COUNT rows.
// Item: { id, start, end, label, colour, note, parts, isError, isOutlined, isHatched }. A point has start === end,
//       and `parts` is a list of times. Of two overlapping items, the earlier in `items` gets the upper row.

// The key bindings of a focused timeline, by `KeyboardEvent.key`. The option `keys` replaces them.
export const KEY_BINDINGS = {
  ArrowLeft: (timeline) => timeline.selectAdjacentItem(-1),
  ArrowRight: (timeline) => timeline.selectAdjacentItem(1),
  ArrowUp: (timeline) => timeline.selectAdjacentLane(-1),
  ArrowDown: (timeline) => timeline.selectAdjacentLane(1),
  Home: (timeline) => timeline.selectAdjacentItem(-Infinity),
  End: (timeline) => timeline.selectAdjacentItem(Infinity),
  "Shift+ArrowLeft": (timeline) => timeline.panView(-0.25),
  "Shift+ArrowRight": (timeline) => timeline.panView(0.25),
  "+": (timeline) => timeline.zoomView(0.5),
  "=": (timeline) => timeline.zoomView(0.5),
  "-": (timeline) => timeline.zoomView(2),
  0: (timeline) => timeline.zoomView(Infinity),
  Enter: (timeline) => timeline.activateSelection(),
  "[": (timeline) => timeline.moveEdgeToPlayhead("start"),
  "]": (timeline) => timeline.moveEdgeToPlayhead("end"),
};

export class Timeline {
  visibleRange = [0, 1];
  playhead = null;
  selectedItem = null;
  layouts = []; laneIndex = 0; lanesHeight = 0; elements; // For the drawing and pointer code.
  #pointer; #frameRequest = 0; #resizeObserver;
  #colourScheme = matchMedia("(prefers-color-scheme: dark)");

  // Options: duration, label (the accessible name), keys, and the callbacks onSeek(time), onSelect(item | null, lane),
  // onActivate(item, lane), onEdit(item, { start, end }, lane), onCreate({ start, end }, lane) and onViewChange(start, end).
  // The timeline never modifies an item: after onEdit or onCreate, the caller passes the new state to `setLanes`.
  constructor(element, options) {
    Object.assign(this, { element, options });
    Object.assign(element, { tabIndex: 0, role: "application", ariaLabel: options.label ?? "Timeline" });
    element.classList.add("timeline");
    element.innerHTML = `<div class="timeline-names"></div>
      <div class="timeline-plot"><canvas></canvas><div class="timeline-playhead" hidden></div></div>
      <div class="timeline-zoom"><button title="Zoom out (-)" value="2">−</button><button title="Zoom in (+)" value="0.5">+</button
        ><button title="Show all (0)" value="Infinity">All</button></div>
      <div class="timeline-scrollbar"><div class="timeline-thumb"></div></div>
      <div class="timeline-tooltip" hidden></div><div class="timeline-status" aria-live="polite"></div>`;
    const names = ["names", "plot", "playhead", "scrollbar", "thumb", "tooltip", "status"];
    this.elements = Object.fromEntries(names.map((name) => [name, element.querySelector(`.timeline-${name}`)]));
    this.canvas = element.querySelector("canvas");
    for (const button of element.querySelectorAll("button")) {
      Object.assign(button, { type: "button", tabIndex: -1, onclick: () => this.zoomView(Number(button.value)) });
      button.onmousedown = (event) => { event.preventDefault(); element.focus({ preventScroll: true }); };
    }
    this.#pointer = new TimelinePointer(this);
    element.addEventListener("keydown", (event) => this.#handleKey(event));
    this.#resizeObserver = new ResizeObserver(() => this.drawCanvas());
    this.#resizeObserver.observe(this.elements.plot);
    this.#colourScheme.onchange = () => this.requestDraw();
    this.duration = options.duration;
    this.visibleRange = [0, options.duration];
  }

  disconnectObserver() {
    this.#resizeObserver.disconnect();
    this.#colourScheme.onchange = null;
  }

  setDuration(duration) {
    this.duration = duration;
    this.setVisibleRange(0, duration);
  }

  // The selection is kept if an item is the selected object or has its `id`.
  setLanes(lanes) {
    let top = 0;
    this.layouts = lanes.map((lane) => {
      const { rows, sortedItems } = packRows(lane.items ?? [], lane.rowCount ?? MAX_ROW_COUNT);
      const layout = { lane, rows, sortedItems, top, height: lane.height ?? ROW_HEIGHT * (lane.rowCount ?? (rows.length || 1)) };
      top += layout.height + LANE_GAP;
      return layout;
    });
    this.lanesHeight = top;
    this.elements.plot.style.height = `${top + AXIS_HEIGHT}px`;
    this.elements.names.replaceChildren(...this.layouts.map(({ lane, height }) => {
      const name = Object.assign(document.createElement("div"), { textContent: lane.name, title: lane.name });
      name.style.height = `${height + LANE_GAP}px`;
      return name;
    }));
    this.setSelection(this.selectedItem);
  }

  // Selects `target`, or the item with its `id`, without calling onSelect. Null clears the selection.
  setSelection(target) {
    const isTarget = (item) => item === target || (item.id !== undefined && item.id === target.id);
    const laneIndex = target ? this.layouts.findIndex((layout) => layout.sortedItems.some(isTarget)) : -1;
    this.selectedItem = laneIndex < 0 ? null : this.layouts[laneIndex].sortedItems.find(isTarget);
    if (laneIndex >= 0) this.laneIndex = laneIndex;
    this.requestDraw();
  }

  // The view follows a playhead that was visible or that jumped, so playback does not undo the user's panning.
  setPlayhead(time) {
    const previousTime = this.playhead;
    this.playhead = time;
    if (time !== null && !this.#pointer.drag && (this.#isVisible(previousTime) || Math.abs(time - (previousTime ?? Infinity)) > 2)) {
      this.revealRange(time, time);
    }
    this.#positionPlayhead();
  }

  setVisibleRange(start, end) {
    const length = Math.min(Math.max(end - start, MIN_VISIBLE_DURATION), this.duration);
    start = clamp(start, 0, this.duration - length);
    this.visibleRange = [start, start + length];
    this.requestDraw();
    this.options.onViewChange?.(...this.visibleRange);
  }

  // Pans, and zooms out if necessary, so that the range is visible.
  revealRange(start, end) {
    if (this.#isVisible(start) && this.#isVisible(end)) return;
    const length = Math.max(this.visibleDuration, (end - start) * 1.25);
    this.setVisibleRange(start - 0.1 * length, start + 0.9 * length);
  }

  panView(fraction) { this.setVisibleRange(...this.visibleRange.map((time) => time + fraction * this.visibleDuration)); }

  // Multiplies the visible duration by `factor`. `anchorTime` keeps its position; by default the selection or playhead does.
  zoomView(factor, anchorTime) {
    const [start, end] = this.visibleRange, item = this.selectedItem;
    anchorTime ??= [item && (item.start + item.end) / 2, this.playhead].find((time) => this.#isVisible(time)) ?? (start + end) / 2;
    const length = clamp((end - start) * factor, MIN_VISIBLE_DURATION, this.duration);
    const newStart = anchorTime - ((anchorTime - start) / (end - start)) * length;
    this.setVisibleRange(newStart, newStart + length);
  }

  // Without a selection, starts from the playhead or the start of the view.
  selectAdjacentItem(offset) {
    if (!this.layouts[this.laneIndex]?.sortedItems.length) {
      this.laneIndex = Math.max(this.layouts.findIndex((layout) => layout.sortedItems.length), 0);
    }
    const items = this.layouts[this.laneIndex]?.sortedItems;
    if (!items?.length) return;
    const index = this.selectedItem ? items.indexOf(this.selectedItem)
      : findFirstIndex(items, (item) => item.start >= (this.playhead ?? this.visibleRange[0])) - (offset > 0);
    this.#selectAndReveal(items[clamp(index + offset, 0, items.length - 1)], this.laneIndex);
  }

  // Selects the nearest item of the next non-empty lane in `direction`, which is -1 or 1.
  selectAdjacentLane(direction) {
    if (!this.selectedItem) return this.selectAdjacentItem(1);
    const getDistance = (item) => Math.abs(item.start + item.end - this.selectedItem.start - this.selectedItem.end);
    for (let index = this.laneIndex + direction; this.layouts[index]; index += direction) {
      const items = this.layouts[index].sortedItems;
      if (items.length) return this.#selectAndReveal(items.reduce((a, b) => (getDistance(b) < getDistance(a) ? b : a)), index);
    }
  }

  activateSelection() {
    if (this.selectedItem) this.options.onActivate?.(this.selectedItem, this.layouts[this.laneIndex].lane);
    else this.options.onSeek?.(this.playhead ?? this.visibleRange[0]);
  }

  // `edge` is "start" or "end". A point moves as a whole.
  moveEdgeToPlayhead(edge) {
    const item = this.selectedItem, lane = this.layouts[this.laneIndex]?.lane;
    if (!item || !lane.isEditable || this.playhead === null) return;
    const range = moveItem(item, item.start === item.end ? null : edge, this.playhead - item[edge], this.duration);
    this.options.onEdit?.(item, range, lane);
  }

  convertTimeToX(time) { return ((time - this.visibleRange[0]) / this.visibleDuration) * this.width; }

  convertXToTime(x) { return this.visibleRange[0] + (x / this.width) * this.visibleDuration; }

  requestDraw() { this.#frameRequest ||= requestAnimationFrame(() => this.drawCanvas()); }

  drawCanvas() {
    cancelAnimationFrame(this.#frameRequest);
    this.#frameRequest = 0;
    const width = (this.width = this.canvas.clientWidth), [start, end] = this.visibleRange;
    if (!width || !(end > start)) return;
    drawTimeline(this, this.#pointer.drag);
    this.element.classList.toggle("is-zoomed", end - start < this.duration * 0.9999);
    this.elements.thumb.style.setProperty("--start", start / this.duration);
    this.elements.thumb.style.setProperty("--length", (end - start) / this.duration);
    this.#positionPlayhead();
  }

  get visibleDuration() { return this.visibleRange[1] - this.visibleRange[0]; }

  #isVisible(time) { return time !== null && time >= this.visibleRange[0] && time <= this.visibleRange[1]; }

  #positionPlayhead() {
    this.elements.playhead.hidden = !this.#isVisible(this.playhead);
    this.elements.playhead.style.left = `${(100 * (this.playhead - this.visibleRange[0])) / this.visibleDuration}%`;
  }

  selectItem(item, laneIndex) {
    this.selectedItem = item;
    this.laneIndex = laneIndex;
    const { lane } = this.layouts[laneIndex];
    this.elements.status.textContent = item ? `${lane.name}: ${formatItem(item, " · ")}` : "";
    this.requestDraw();
    this.options.onSelect?.(item, lane);
  }

  #selectAndReveal(item, laneIndex) {
    this.revealRange(item.start, item.end);
    this.selectItem(item, laneIndex);
  }

  #handleKey(event) {
    if (event.key === "Escape" && this.#pointer.drag) return this.#pointer.cancelDrag();
    const key = event.shiftKey && event.key.length > 1 ? `Shift+${event.key}` : event.key;
    const handler = (this.options.keys ?? KEY_BINDINGS)[key];
    if (!handler || ((event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph"))) return;
    event.preventDefault();
    event.stopPropagation();
    handler(this);
  }
}
