/** Returns a setting that this browser remembers. Where storage is turned off, it lasts as long as the page. */
export function preference(name, initial) {
  let value = initial;
  try {
    value = localStorage.getItem(name) ?? initial;
  } catch {
    // The initial value stands.
  }
  return {
    get: () => value,
    set(next) {
      value = next;
      try {
        localStorage.setItem(name, next);
      } catch {
        // It still holds for this page.
      }
    },
  };
}
