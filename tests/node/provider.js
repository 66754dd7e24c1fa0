// An OpenID provider on loopback, whose issuer has a path. Arguments: a file of signing keys, and a port.
// It signs in whoever a request's `user` cookie names. A user's groups are the parts of their name after each dot.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const [keysFile, port] = process.argv.slice(2);
const server = createServer();
await new Promise((listening) => server.listen(Number(port), "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}/realm`;

const provider = new Provider(issuer, {
  jwks: JSON.parse(readFileSync(keysFile)),
  cookies: { keys: ["for tests only"] },
  scopes: ["openid", "offline_access", "mcp"],
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "mcp", accessTokenFormat: "jwt", accessTokenTTL: 600 }),
    },
  },
  interactions: { url: (_, interaction) => `/realm/login/${interaction.uid}` },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub }) }),
  extraTokenClaims: (_, token) => ({ realm: { groups: token.accountId.split(".").slice(1) } }),
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  expiresWithSession: () => false,
});
provider.on("grant.success", ({ oidc }) => console.log(oidc.params.grant_type));

async function logIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = /user=([\w.-]+)/.exec(request.headers.cookie)[1];
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope("openid offline_access mcp");
  grant.addResourceScope(params.resource, "mcp");
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
server.on("request", (request, response) => {
  if (request.url.startsWith("/realm/login/")) return logIn(request, response);
  if (!request.url.startsWith("/realm/")) return response.writeHead(404).end();
  request.originalUrl = request.url;
  request.url = request.url.slice("/realm".length);
  serve(request, response);
});
console.log(issuer);
