import { batch, signal } from "@preact/signals";
import type { Methods } from "./methods";
import { DisconnectedError, type IncomingMessage, RpcConnection } from "./rpc";
import type { Identity, PermissionRequest, ServerNotification } from "./types";

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 10_000;
const CLOSE_CODE_POLICY_VIOLATION = 1008;
const TOKEN_REJECTED_MESSAGE = "The server refused this token. It is wrong, or has been revoked.";

export interface PendingPermission extends PermissionRequest {
  id: number;
}

/** An ACP client that stays connected until it is closed or refused. */
export class Client {
  /** Known from the first connection on. */
  readonly identity = signal<Identity | null>(null);
  readonly online = signal(false);
  /** Why the last attempt to connect failed. */
  readonly connectionError = signal<string | null>(null);
  /** Open requests for permission. The server asks once, whichever view is showing. */
  readonly pendingPermissions = signal<PendingPermission[]>([]);
  #endpoint: URL;
  #token: string;
  #rpc?: RpcConnection;
  #closed = false;
  #endBackoff = () => {};
  #listeners = new Set<(notification: ServerNotification) => void>();

  constructor(endpoint: URL, token: string) {
    this.#endpoint = endpoint;
    this.#token = token;
  }

  /** Resolves with the reason if the server turns the client away, and with null once closed. */
  async run(): Promise<string | null> {
    // Anything else could not be sent as a subprotocol.
    if (!/^[\w.~+-]+$/.test(this.#token)) return "That is not a token. Paste it whole, and alone.";
    for (let delay = FIRST_RETRY_MS; !this.#closed; delay = Math.min(delay * 2, MAX_RETRY_MS)) {
      const rpc = new RpcConnection(this.#endpoint, this.#token, (message) =>
        this.#handleMessage(message),
      );
      this.#rpc = rpc;
      const connected = await this.#initialize(rpc);
      const code = await rpc.closed;
      this.online.value = false;
      this.pendingPermissions.value = [];
      if (this.#closed) break;
      if (code === CLOSE_CODE_POLICY_VIOLATION)
        return "This token has been revoked. Sign in with another.";
      if (connected) delay = FIRST_RETRY_MS;
      const authError = connected ? null : await this.#diagnoseFailure();
      if (authError) return authError;
      await new Promise<void>((resolve) => {
        this.#endBackoff = resolve;
        setTimeout(resolve, delay * (0.5 + Math.random() / 2));
      });
    }
    return null;
  }

  retryNow() {
    this.#endBackoff();
  }

  close() {
    this.#closed = true;
    this.#rpc?.close();
  }

  call<M extends keyof Methods>(method: M, params: Methods[M][0]): Promise<Methods[M][1]> {
    return this.#rpc?.call(method, params) ?? Promise.reject(new DisconnectedError());
  }

  cancel(sessionId: string) {
    this.#rpc?.send({ method: "session/cancel", params: { sessionId } });
  }

  answerPermission({ id }: PendingPermission, optionId: string) {
    this.#rpc?.send({ id, result: { outcome: { outcome: "selected", optionId } } });
    this.#removePendingPermission(id);
  }

  /** Returns the function that stops listening. */
  onNotification(listener: (notification: ServerNotification) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  async #initialize(rpc: RpcConnection): Promise<boolean> {
    try {
      await rpc.opened;
      const { _meta } = await rpc.call("initialize", { protocolVersion: 1 });
      batch(() => {
        this.identity.value = _meta.onbook;
        this.connectionError.value = null;
        this.online.value = true;
      });
      return true;
    } catch {
      rpc.close();
      return false;
    }
  }

  /** A browser hides why a WebSocket failed, so this asks the same address over HTTP. */
  async #diagnoseFailure(): Promise<string | null> {
    try {
      const response = await fetch(this.#endpoint, {
        method: "POST",
        headers: { authorization: `Bearer ${this.#token}`, "content-type": "application/json" },
        body: "{}",
        signal: AbortSignal.timeout(MAX_RETRY_MS),
      });
      if (response.status === 401) return TOKEN_REJECTED_MESSAGE;
      // The empty message is bad, which the server only notices for a client that it would admit.
      this.connectionError.value =
        response.status === 400
          ? "The server answers, but no WebSocket got through."
          : `The server says: ${(await response.json()).error.message}.`;
    } catch {
      this.connectionError.value = "The server cannot be reached.";
    }
    return null;
  }

  #handleMessage(message: IncomingMessage) {
    const { id, method, params } = message;
    if (id !== undefined && method === "session/request_permission") {
      this.pendingPermissions.value = [
        ...this.pendingPermissions.value,
        { ...(params as PermissionRequest), id },
      ];
    } else if (id !== undefined) {
      this.#rpc?.send({ id, error: { code: -32601, message: "the console has no such method" } });
    } else if (method === "$/cancel_request") {
      this.#removePendingPermission((params as { requestId: number }).requestId);
    } else {
      for (const listener of this.#listeners) listener(message as ServerNotification);
    }
  }

  #removePendingPermission(id: number) {
    this.pendingPermissions.value = this.pendingPermissions.value.filter(
      (permission) => permission.id !== id,
    );
  }
}
