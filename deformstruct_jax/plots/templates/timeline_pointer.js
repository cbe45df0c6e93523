// Converts pointer and wheel events to a Timeline's selection, view and edits.

class TimelinePointer {
  drag = null;

  constructor(timeline) {
    this.timeline = timeline;
    const { canvas } = timeline, { scrollbar, thumb, tooltip } = timeline.elements;
    canvas.onpointerdown = (event) => this.#startDrag(event);
    canvas.onpointermove = (event) => this.#movePointer(event);
    canvas.onpointerup = (event) => this.#finishDrag(event);
    canvas.onpointercancel = () => this.cancelDrag();
    canvas.onpointerleave = () => { tooltip.hidden = true; };
    canvas.ondblclick = (event) => this.#findTarget(event).item || timeline.zoomView(Infinity);
    canvas.addEventListener("wheel", (event) => {
      const [deltaX, deltaY] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
      if (event.ctrlKey || event.metaKey) timeline.zoomView(Math.exp(clamp(deltaY / 100, -0.4, 0.4)), this.#findTarget(event).time);
      else if (event.shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) timeline.panView((deltaX || deltaY) / timeline.width);
      else return;
      event.preventDefault();
    }, { passive: false });
    scrollbar.onpointerdown = (event) => {
      const getTime = ({ clientX }) => ((clientX - scrollbar.getBoundingClientRect().left) / timeline.width) * timeline.duration;
      const offset = event.target === thumb ? getTime(event) - timeline.visibleRange[0] : timeline.visibleDuration / 2;
      scrollbar.setPointerCapture(event.pointerId);
      scrollbar.onpointermove = (move) => timeline.setVisibleRange(getTime(move) - offset, getTime(move) - offset + timeline.visibleDuration);
      scrollbar.onpointermove(event);
    };
    scrollbar.onlostpointercapture = () => { scrollbar.onpointermove = null; };
  }

  // Returns the time, lane, item and editable edge under the pointer.
  #findTarget({ clientX, clientY }) {
    const { timeline } = this;
    const bounds = timeline.canvas.getBoundingClientRect(), y = clientY - bounds.top;
    const time = timeline.convertXToTime(clamp(clientX - bounds.left, 0, timeline.width));
    const tolerance = (HIT_TOLERANCE * timeline.visibleDuration) / timeline.width;
    const layout = timeline.layouts.find(({ top, height }) => y >= top && y < top + height);
    const { items = [], maxEnds = [] } = layout?.rows[Math.floor((y - layout.top) / ROW_HEIGHT)] ?? {};
    let item = null, minDistance = tolerance;
    for (let index = findFirstIndex(maxEnds, (end) => end >= time - tolerance); items[index]?.start <= time + tolerance; index++) {
      const distance = Math.max(items[index].start - time, time - items[index].end, 0);
      if (distance <= minDistance) [item, minDistance] = [items[index], distance];
    }
    let edge = null;
    if (item && item.end > item.start && layout.lane.isEditable) {
      const margin = Math.min(tolerance, (item.end - item.start) / 3);
      edge = time < item.start + margin ? "start" : time > item.end - margin ? "end" : null;
    }
    return { time, layout, item, edge };
  }

  #startDrag(event) {
    const { timeline } = this;
    if (event.button) return;
    timeline.canvas.setPointerCapture(event.pointerId);
    const { time, layout, item, edge } = this.#findTarget(event), isEditable = layout?.lane.isEditable;
    let mode = "zoom";
    if (event.shiftKey || event.offsetY >= timeline.lanesHeight || event.pointerType === "touch") mode = "pan";
    else if (isEditable && item && timeline.options.onEdit) mode = "edit";
    else if (isEditable && timeline.options.onCreate) mode = "create";
    this.drag = { mode, time, layout, edge, item: mode === "edit" ? item : null, startX: event.clientX, hasMoved: false };
    if (mode === "edit") timeline.selectItem(item, timeline.layouts.indexOf(layout));
  }

  #movePointer(event) {
    const { timeline } = this;
    const drag = this.drag, { tooltip } = timeline.elements, { time, layout, item, edge } = this.#findTarget(event);
    if (drag && (drag.hasMoved ||= Math.abs(event.clientX - drag.startX) >= HIT_TOLERANCE)) {
      if (drag.mode === "pan") timeline.panView((drag.time - time) / timeline.visibleDuration);
      else if (drag.item) drag.range = moveItem(drag.item, drag.edge, time - drag.time, timeline.duration);
      else drag.range = { start: Math.min(drag.time, time), end: Math.max(drag.time, time) };
      timeline.requestDraw();
    } else {
      const itemCursor = edge ? "ew-resize" : layout?.lane.isEditable ? "move" : "pointer";
      timeline.canvas.style.cursor = item ? itemCursor : event.offsetY >= timeline.lanesHeight ? "grab" : "";
    }
    tooltip.hidden = false;
    tooltip.textContent = formatItem(drag?.range ?? item ?? { start: time, end: time });
    tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 24)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
  }

  #finishDrag(event) {
    const { timeline } = this;
    const drag = this.drag;
    if (!drag) return;
    this.cancelDrag();
    if (!drag.hasMoved) {
      const { time, layout, item } = this.#findTarget(event);
      if (layout && drag.mode !== "edit") timeline.selectItem(item, timeline.layouts.indexOf(layout));
      if (item && timeline.options.onActivate) timeline.options.onActivate(item, layout.lane);
      else timeline.options.onSeek?.(time);
    } else if (drag.mode === "edit") timeline.options.onEdit(drag.item, drag.range, drag.layout.lane);
    else if (drag.range?.end > drag.range?.start) {
      if (drag.mode === "create") timeline.options.onCreate(drag.range, drag.layout.lane);
      else timeline.setVisibleRange(drag.range.start, drag.range.end);
    }
  }

  cancelDrag() {
    this.drag = null;
    this.timeline.requestDraw();
  }
}
