// The timeline's dimensions, and the positions of its items.

const ROW_HEIGHT = 20, LANE_GAP = 4, AXIS_HEIGHT = 18, POINT_RADIUS = 4.5, HIT_TOLERANCE = 5; // CSS pixels
const MAX_ROW_COUNT = 4, MIN_VISIBLE_DURATION = 0.2;
const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

// Returns the first index of `values` at which the monotonic `predicate` is true, or `values.length`.
export function findFirstIndex(values, predicate) {
  let low = 0, high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (predicate(values[middle])) high = middle; else low = middle + 1;
  }
  return low;
}

// Packs `items` first-fit into at most `rowCount` rows, of which only the last may contain overlaps.
// Returns the items and each row sorted by start. `maxEnds` is the running maximum of a row's ends, for binary search.
function packRows(items, rowCount) {
  const order = items.map((_, index) => index).sort((a, b) => items[a].start - items[b].start);
  const rowIndices = new Uint8Array(items.length);
  for (let first = 0, last = 1; first < order.length; first = last++) {
    // Each connected group of overlapping items is packed separately.
    for (let end = items[order[first]].end; last < order.length && items[order[last]].start < end; last++) {
      end = Math.max(end, items[order[last]].end);
    }
    if (last - first === 1) continue;
    const groupRows = [];
    for (const index of order.slice(first, last).sort((a, b) => a - b)) {
      for (const item = items[index]; rowIndices[index] < rowCount - 1; rowIndices[index]++) {
        const row = (groupRows[rowIndices[index]] ??= []), position = findFirstIndex(row, (other) => other.end > item.start);
        if (position === row.length || row[position].start >= item.end) { row.splice(position, 0, item); break; }
      }
    }
  }
  const rows = Array.from({ length: rowCount }, () => ({ items: [], maxEnds: [] }));
  for (const index of order) {
    const row = rows[rowIndices[index]];
    row.items.push(items[index]);
    row.maxEnds.push(Math.max(items[index].end, row.maxEnds.at(-1) ?? -Infinity));
  }
  return { sortedItems: order.map((index) => items[index]), rows: rows.filter((row) => row.items.length) };
}

// Returns the range of `item` with `edge`, or both edges if it is null, shifted by `offset` within the recording.
function moveItem({ start, end }, edge, offset, duration) {
  const minLength = Math.min(end - start, 0.01);
  if (edge === "start") return { start: clamp(start + offset, 0, end - minLength), end };
  if (edge === "end") return { start, end: clamp(end + offset, start + minLength, duration) };
  offset = clamp(offset, -start, duration - end);
  return { start: start + offset, end: end + offset };
}
