// Returns the visible texts within a selector whose contrast with what is behind them is under 4.5.
(selector) => {
  const canvas = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
  // The browser itself paints the layers over one another, whatever way their colours are written.
  function luminance(layers) {
    for (const colour of ['#fff', ...layers]) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255).map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }
  const grounds = (e) => (e ? [...grounds(e.parentElement), getComputedStyle(e).backgroundColor] : []);
  const hasWords = (e) => [...e.childNodes].some((node) => node instanceof Text && /\w/.test(node.data));
  return [...document.querySelectorAll(`${selector}, ${selector} *`)].filter((e) => hasWords(e) && e.checkVisibility()).flatMap((e) => {
    const behind = grounds(e);
    const [low, high] = [luminance(behind), luminance([...behind, getComputedStyle(e).color])].sort((a, b) => a - b);
    const ratio = (high + 0.05) / (low + 0.05);
    return ratio < 4.5 ? [`${e.textContent.slice(0, 30)} (${ratio.toFixed(2)})`] : [];
  });
}
