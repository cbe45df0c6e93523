// Class colours, and the text of times and items.

const PALETTE = ["#6ea8f0", "#f5b352", "#6cc795", "#b99af0", "#5ccbd6", "#f09cc8", "#c3cf5c", "#c4a484"];

// Returns a CSS colour that contrasts with dark text and is not red, which marks errors.
export function getClassColour(index) {
  return PALETTE[index] ?? `hsl(${25 + ((index * 187) % 305)} 55% ${62 + (index % 3) * 8}%)`;
}

export function formatTime(seconds, digits = 0) {
  const rounded = Number(Math.max(seconds, 0).toFixed(digits));
  const hours = Math.floor(rounded / 3600), minutes = Math.floor(rounded / 60) % 60;
  const secondsText = (rounded % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${secondsText}` : `${minutes}:${secondsText}`;
}

function formatItem({ start, end, label, note }, separator = "\n") {
  return [label, [...new Set([start, end])].map((time) => formatTime(time, 2)).join(" – "), note].filter(Boolean).join(separator);
}
