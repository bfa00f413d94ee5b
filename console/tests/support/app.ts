import { expect, type Page } from "@playwright/test";

/** The page object: locators and user actions for the console. */
export class ConsoleApp {
  readonly page: Page;

  constructor(page: Page) {
    this.page = page;
  }

  button(name: string) {
    return this.page.getByRole("button", { name, exact: true });
  }

  region(name: string) {
    return this.page.getByRole("region", { name, exact: true });
  }

  /** The rows of the conversation. */
  get rows() {
    return this.page.locator(".conversation-rows > li");
  }

  get prompt() {
    return this.page.getByRole("textbox", { name: "Prompt" });
  }

  clickLink(name: string) {
    return this.page.getByRole("link", { name, exact: true }).click();
  }

  async newSession() {
    await this.clickLink("Sessions");
    await this.button("New session").click();
    await this.button("Start").click();
    await expect(this.prompt).toBeVisible();
  }

  async sendPrompt(text: string) {
    await this.prompt.fill(text);
    await this.button("Send").click();
  }

  /** Sends a prompt, and waits for the end of its turn. */
  async runTurn(text: string) {
    await this.sendPrompt(text);
    await this.waitForIdle();
  }

  waitForIdle() {
    return expect(this.button("Undo from here").last()).toBeEnabled();
  }

  /** Returns the body of the request that the inspector shows. */
  async requestBody() {
    await this.region("Body").getByText("sent to the provider").click();
    return this.region("Body").locator("pre").textContent();
  }

  /** Reloads with a proxied WebSocket, which buffers server messages from `hold` to `release`. */
  async interceptWebSocket() {
    let held: (() => void)[] | undefined;
    await this.page.routeWebSocket(/acp$/, (route) =>
      route.connectToServer().onMessage((message) => {
        if (held) held.push(() => route.send(message));
        else route.send(message);
      }),
    );
    await this.page.reload();
    await expect(this.button("Sign out")).toBeVisible();
    return {
      hold() {
        held = [];
      },
      release() {
        for (const deliver of held ?? []) deliver();
        held = undefined;
      },
    };
  }

  /** The dialog that shows a plan. */
  get plan() {
    return this.page.getByRole("dialog");
  }

  pluginCard(name: string) {
    return this.page.getByRole("article", { name, exact: true });
  }

  /** Asks for the plan of installing from `source`. */
  async planInstall(source: string) {
    await this.clickLink("Plugins");
    await this.page.getByLabel("Plugin source").fill(source);
    await this.button("Install").click();
  }

  async applyPlan() {
    await this.button("Apply").click();
    await expect(this.region("Report")).toBeVisible();
  }

  async installPlugin(source: string) {
    await this.planInstall(source);
    await this.applyPlan();
  }
}
