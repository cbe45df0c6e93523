// DOM helpers. Strings become text nodes, so names and labels are never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

export const createSpan = (className, text) => createElement("span", { className }, text);

export function applyColour(element, colour) {
  element.style.setProperty("--colour", colour);
  return element;
}

export const createSwatch = (colour) => applyColour(createSpan("swatch", ""), colour);

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Assigning equal text would make a screen reader repeat a live region.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Renders at most `maxRowCount` of `items` around `centreIndex`. `createRow(item)` returns the properties and children.
export function renderList(list, items, { createRow, currentIndex, centreIndex = currentIndex, emptyText, maxRowCount = 80 }) {
  const first = Math.max(Math.min(centreIndex - maxRowCount / 2, items.length - maxRowCount), 0);
  const rows = items.slice(first, first + maxRowCount).map((item, offset) => {
    const [properties, ...children] = createRow(item, first + offset);
    const row = createElement("div", { ...properties, ariaCurrent: first + offset === currentIndex ? "true" : null }, ...children);
    row.classList.add("row");
    return row;
  });
  const createNote = (text) => createElement("p", { className: "muted" }, text);
  const laterCount = items.length - first - rows.length;
  list.replaceChildren(
    ...(first ? [createNote(`${first.toLocaleString("en")} earlier`)] : []),
    ...(rows.length ? rows : [createNote(emptyText)]),
    ...(laterCount ? [createNote(`${laterCount.toLocaleString("en")} more`)] : []),
  );
  const centreRow = rows[centreIndex - first];
  if (!centreRow || list.dataset.centreIndex === String(centreIndex)) return;
  list.dataset.centreIndex = centreIndex;
  // Unlike scrollIntoView, this never scrolls the player out of the viewport.
  const [rowBounds, listBounds] = [centreRow, list].map((element) => element.getBoundingClientRect());
  list.scrollTop += Math.min(rowBounds.top - listBounds.top, 0) + Math.max(rowBounds.bottom - listBounds.bottom, 0);
}

// Shows a notice, replacing the one with the same `id`. `action` is { label, onclick }; `timeout` is in milliseconds.
export function showNotice(id, text, { isError = false, action = null, timeout = 0 } = {}) {
  hideNotice(id);
  const notice = createElement(
    "div", { id: `notice-${id}`, className: isError ? "notice is-error" : "notice" },
    createElement("p", {}, text),
    action && createElement("button", { onclick: () => { notice.remove(); action.onclick(); } }, action.label),
    createElement("button", { ariaLabel: "Dismiss", onclick: () => notice.remove() }, "×"),
  );
  getElement("notices").append(notice);
  if (timeout) setTimeout(() => notice.remove(), timeout);
}

export const hideNotice = (id) => getElement(`notice-${id}`)?.remove();

export const showError = (error) => showNotice("error", error.message, { isError: true, timeout: 15000 });
