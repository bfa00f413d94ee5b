import { join } from "node:path";
import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Locator, type Page } from "@playwright/test";

const DISPLAY_VARIANTS = [
  { variant: "dark", colorScheme: "dark", width: 1280 },
  { variant: "narrow", colorScheme: "light", width: 320 },
  { variant: "light", colorScheme: "light", width: 1280 },
] as const;

/**
 * Checks the current view for accessibility violations and horizontal overflow in each display
 * variant. If ONBOOK_TEST_SHOTS names a directory, also saves screenshots there.
 */
export async function checkView(page: Page, view: string, scrollTarget?: Locator) {
  for (const { variant, colorScheme, width } of DISPLAY_VARIANTS) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    await scrollTarget?.scrollIntoViewIfNeeded();
    const folder = process.env.ONBOOK_TEST_SHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${view}-${variant}.png`) });
    const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
    const serious = violations.filter(
      ({ impact }) => impact === "serious" || impact === "critical",
    );
    const found = serious.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
    expect.soft(found, `${view}, ${variant}`).toEqual([]);
    const overflow = await page
      .locator("html, main, dialog[open], dialog[open] > section")
      .evaluateAll((boxes) => Math.max(...boxes.map((box) => box.scrollWidth - box.clientWidth)));
    expect.soft(overflow, `${view}, ${variant}: horizontal overflow`).toBe(0);
  }
}
