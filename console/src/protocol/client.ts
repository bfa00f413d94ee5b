import { batch, signal } from "@preact/signals";
import type { Methods } from "./methods";
import { DisconnectedError, type IncomingMessage, RpcConnection } from "./rpc";
import type { Identity, PermissionRequest, ServerNotification } from "./types";

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 10_000;
const CLOSE_CODE_POLICY_VIOLATION = 1008;
const JSON_RPC_METHOD_NOT_FOUND = -32601;
/** The token is sent as a WebSocket subprotocol, which cannot hold other characters. */
const TOKEN_PATTERN = /^[\w.~+-]+$/;

const TOKEN_MALFORMED_MESSAGE = "That is not a token. Paste the whole token and nothing else.";
const TOKEN_REJECTED_MESSAGE = "The server rejected this token. It is wrong or has been revoked.";
const TOKEN_REVOKED_MESSAGE = "This token has been revoked. Sign in with another token.";

/** An unanswered permission request, with its JSON-RPC id. */
export interface PendingPermission extends PermissionRequest {
  id: number;
}

/** An ACP client that reconnects automatically until it is closed or its token is rejected. */
export class Client {
  /** Null until the first successful connection. */
  readonly identity = signal<Identity | null>(null);
  readonly online = signal(false);
  /** Why the last attempt to connect failed. */
  readonly connectionError = signal<string | null>(null);
  /** Unanswered permission requests. No view owns them, as the server sends each only once. */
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

  /**
   * Connects, and reconnects with exponential backoff. Resolves with an error message if the token
   * is rejected, or with null after `close`.
   */
  async run(): Promise<string | null> {
    if (!TOKEN_PATTERN.test(this.#token)) return TOKEN_MALFORMED_MESSAGE;
    let delayMs = FIRST_RETRY_MS;
    while (!this.#closed) {
      const rpc = new RpcConnection(this.#endpoint, this.#token, (message) =>
        this.#handleMessage(message),
      );
      this.#rpc = rpc;
      const connected = await this.#initialize(rpc);
      const closeCode = await rpc.closed;
      this.online.value = false;
      this.pendingPermissions.value = [];
      if (this.#closed) break;
      if (closeCode === CLOSE_CODE_POLICY_VIOLATION) return TOKEN_REVOKED_MESSAGE;

      if (connected) {
        delayMs = FIRST_RETRY_MS;
      } else {
        const authError = await this.#diagnoseFailure();
        if (authError) return authError;
      }
      await this.#backOff(delayMs);
      delayMs = Math.min(delayMs * 2, MAX_RETRY_MS);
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

  /** Adds a notification listener. Returns a function that removes the listener. */
  onNotification(listener: (notification: ServerNotification) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Waits for 50 to 100% of `delayMs`, or until `retryNow` is called. */
  #backOff(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      this.#endBackoff = resolve;
      setTimeout(resolve, delayMs * (0.5 + Math.random() / 2));
    });
  }

  /** Performs the ACP handshake. Returns whether it succeeded. */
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

  /**
   * Finds out why a connection attempt failed. Browsers hide the cause of a WebSocket failure, so
   * this sends an HTTP request to the same URL. Returns an error message if the token was rejected.
   * Any other cause goes into `connectionError`.
   */
  async #diagnoseFailure(): Promise<string | null> {
    try {
      const response = await fetch(this.#endpoint, {
        method: "POST",
        headers: { authorization: `Bearer ${this.#token}`, "content-type": "application/json" },
        body: "{}",
        signal: AbortSignal.timeout(MAX_RETRY_MS),
      });
      if (response.status === 401) return TOKEN_REJECTED_MESSAGE;
      if (response.status === 400) {
        // The body is invalid on purpose. The server reads it only after accepting the client.
        this.connectionError.value =
          "The server is reachable, but the WebSocket connection failed.";
      } else {
        const { error } = await response.json();
        this.connectionError.value = `The server returned an error: ${error.message}.`;
      }
    } catch {
      this.connectionError.value = "The server cannot be reached.";
    }
    return null;
  }

  #handleMessage(message: IncomingMessage) {
    const { id, method, params } = message;
    if (id !== undefined && method === "session/request_permission") {
      const permission = { ...(params as PermissionRequest), id };
      this.pendingPermissions.value = [...this.pendingPermissions.value, permission];
    } else if (id !== undefined) {
      const error = { code: JSON_RPC_METHOD_NOT_FOUND, message: "the console has no such method" };
      this.#rpc?.send({ id, error });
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
