package opsfile

import "testing"

func TestMistakesInReachingATargetNameTheirCauseAndNoSecret(t *testing.T) {
	const url, get = "url: 'https://127.0.0.1:1', ", "http: {target: t}, "
	for file, want := range map[string]string{
		withTarget(url + "cookies: maybe"):                                     `cookies cannot be "maybe"`,
		withTarget(url + "cookies: shared"):                                    "no session to share",
		withTarget(url + "cookies: false, csrf: /"):                            "csrf does not go with cookies: false",
		withTarget(url + "csrf: true"):                                         "this must be a path",
		withTarget(url + "csrf: 'https://other/${ERP_TOKEN}'"):                 "a path cannot name a host",
		withTarget(url + "login: {body: {a: b}}"):                              "login needs path",
		withTarget(url + "login: {path: '/{user}'}"):                           "cannot have arguments",
		withTarget(url + "login: {path: /, body: {a: b}, form: {a: b}}"):       "form does not go with body",
		withTarget(url + "login: {path: /, form: {password: '${UNSET}'}}"):     "UNSET is not set",
		withTarget(url + "sign: {hmac_sha256: '${ERP_TOKEN}'}"):                "sign needs header",
		withTarget(url + "sign: {hmac_sha256: '', header: X}"):                 "this is empty",
		withTarget(url + "sign: {hmac_sha256: k, header: X, encoding: b64}"):   `encoding cannot be "b64"`,
		withTarget(url + "tls: {cert: '${ERP_TOKEN}'}"):                        "neither PEM text nor a file that can be read: no such file",
		withTarget(url + "tls: {ca: testdata/full.yaml}"):                      "ca holds no certificate",
		withTarget(url + "tls: {cert: '-----BEGIN ${ERP_TOKEN}'}"):             "the client certificate cannot be used",
		withTarget(url + "tls: {key: testdata/full.yaml}"):                     "tls needs cert",
		withTarget("url: 'http://127.0.0.1:1', tls: {}"):                       "no effect on an http address",
		withStep(get + "pages: {next: response.next}"):                         "pages needs items",
		withStep(get + "pages: {next: body.link, items: response.rows}"):       "can read only the answer",
		withStep("http: {target: t, read_as: bytes}, pages: true"):             "pages does not go with read_as",
		withStep(get + "pages: all"):                                           "true or false",
		withStep(get + `poll: {url: "'/jobs/' + body.id"}`):                    "write path: /jobs/{id}",
		withStep(get + "poll: {url: response.link, path: /jobs}"):              "path does not go with url",
		withStep(get + "poll: {path: '/jobs/{id}', args: {job: response.id}}"): "{id} has no value in args",
		withStep("sql: SELECT 1, pages: true"):                                 "pages does not go with sql",
	} {
		mustFail(t, file, want)
	}
}
