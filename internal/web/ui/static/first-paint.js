// This is no module, so that it runs before the first paint and the wrong theme never flashes.
try {
  document.documentElement.dataset.theme = localStorage.getItem('theme') ?? 'system';
} catch {
  // Storage is turned off. The system's theme applies.
}
