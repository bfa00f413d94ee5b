import { useState } from "preact/hooks";
import { client, signIn, signInError, signOut } from "../state/auth";
import { useTitle } from "../ui/hooks";
import { Alert, Loading } from "../ui/placeholders";
import { Brand } from "./Shell";

export function SignIn() {
  useTitle("Sign in");
  return (
    <main class="sign-in">
      <div class="card stack">
        <Brand />
        <h1>See what was sent to the model</h1>
        {client.value ? <Connecting error={client.value.connectionError.value} /> : <TokenForm />}
      </div>
    </main>
  );
}

function Connecting({ error }: { error: string | null }) {
  return (
    <>
      <Loading>{error ? `${error} Trying again…` : "Connecting…"}</Loading>
      <button type="button" onClick={signOut}>
        Use another token
      </button>
    </>
  );
}

function TokenForm() {
  const [token, setToken] = useState("");
  const submit = (event: Event) => {
    event.preventDefault();
    void signIn(token.trim());
  };
  return (
    <form class="stack" onSubmit={submit}>
      {signInError.value && <Alert>{signInError.value}</Alert>}
      <label class="field">
        Token
        <input
          type="password"
          required
          autocomplete="off"
          value={token}
          onInput={(event) => setToken(event.currentTarget.value)}
        />
      </label>
      <button type="submit" class="primary">
        Sign in
      </button>
      <p class="muted">
        To create a token, run this on the server's machine:
        <br />
        <code>onbook token create --role admin</code>
      </p>
    </form>
  );
}
