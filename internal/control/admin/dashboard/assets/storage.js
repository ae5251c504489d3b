// Web storage, which a browser's settings may forbid. The page then works
// without it, and forgets at each load.

/** @typedef {"localStorage" | "sessionStorage"} Store */

/** @param {Store} store @param {string} name */
export function recall(store, name) {
  try {
    return window[store].getItem(name) ?? "";
  } catch {
    return "";
  }
}

/** @param {Store} store @param {string} name @param {string} value Empty to remove it. */
export function remember(store, name, value) {
  try {
    if (value) window[store].setItem(name, value);
    else window[store].removeItem(name);
  } catch {
    // It lasts as long as the page.
  }
}
