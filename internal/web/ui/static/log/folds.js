/** Maps between the lines of a log and the rows that are left when some steps are folded. Lines count from 1, rows from 0. */
export class Folds {
  #chosen = new Map();
  /** Has {step, first, last, open} for each step that has begun. Its first line is its heading, which is always shown. */
  sections = [];
  #steps = [];
  total = 0;
  rows = 0;

  update(steps = this.#steps, total = this.total) {
    this.#steps = steps;
    this.total = total;
    const begun = steps.filter((step) => step.first_line && step.first_line <= total);
    const wanted = (step) => step.state !== 'success';
    this.sections = begun.map((step, i) => ({
      step,
      first: step.first_line,
      last: (begun[i + 1]?.first_line ?? total + 1) - 1,
      // If all have passed, the last is open, so that there is something to read.
      open: this.#chosen.get(step.index) ?? (wanted(step) || (i === begun.length - 1 && !begun.some(wanted))),
    }));
    this.rows = total - this.#closed().reduce((sum, s) => sum + s.last - s.first, 0);
  }

  #closed() {
    return this.sections.filter((s) => !s.open);
  }

  /** Opens or folds sections, whatever becomes of their steps. */
  set(sections, open) {
    for (const { step } of sections) this.#chosen.set(step.index, open);
    this.update();
  }

  sectionOf(line) {
    return this.sections.find((s) => s.first <= line && line <= s.last);
  }

  lineAt(row) {
    let line = row + 1;
    for (const s of this.sections) if (!s.open && s.first < line) line += s.last - s.first;
    return line;
  }

  /** Returns the row of a line, or of the heading that it is folded under. */
  rowOf(line) {
    const hidden = this.#closed().reduce((sum, s) => sum + Math.max(0, Math.min(line, s.last) - s.first), 0);
    return Math.max(0, Math.min(this.rows, line - hidden) - 1);
  }
}
