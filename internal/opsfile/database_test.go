package opsfile

import (
	"strings"
	"testing"
)

func withDatabase(keys, step string) string {
	return "targets: {t: {url: 'http://127.0.0.1:1'}}\ndatabases: {erp: {" + keys + "}}\noperations:\n  op: {steps: [{name: s, " + step + "}]}\n"
}

func TestMistakesAboutADatabaseNameTheirCauseAndNoSecret(t *testing.T) {
	const (
		postgres  = "driver: postgres, url: 'postgres://127.0.0.1:1/erp'"
		mysql     = "driver: mysql, url: 'mysql://127.0.0.1:1/erp'"
		sqlServer = "driver: sqlserver, url: 'sqlserver://127.0.0.1:1?database=erp'"
		read      = "database: erp, sql: SELECT 1"
		sql       = "database: erp, sql: "
	)
	for file, want := range map[string]string{
		withDatabase("driver: mssql, url: x", read):                                                        `driver cannot be "mssql"`,
		withDatabase("driver: mysql", read):                                                                "needs url",
		withDatabase("driver: mysql, url: '${UNSET}'", read):                                               "database erp needs it",
		withDatabase("driver: mysql, url: 'mysql://u:1/${ERP_TOKEN}@127.0.0.1/erp'", read):                 "percent-encode",
		withDatabase("driver: mysql, url: 'Server=127.0.0.1;Password=${ERP_TOKEN}'", read):                 "write mysql://",
		withDatabase("driver: postgres, url: 'postgres://u:a@${ERP_TOKEN}@127.0.0.1:x/erp'", read):         "percent-encode",
		withDatabase("driver: postgres, url: 'Host=127.0.0.1;Password=${ERP_TOKEN}'", read):                "write postgres://",
		withDatabase("driver: sqlserver, url: 'sqlserver://u:a/${ERP_TOKEN}@127.0.0.1?database=e'", read):  "percent-encode",
		withDatabase("driver: sqlserver, url: 'Server=127.0.0.1;Password=${ERP_TOKEN}'", read):             "names no database",
		withDatabase("driver: sqlserver, url: 'Server=127.0.0.1;Database=e;Authentication=Default'", read): "auth: entra",
		withDatabase("driver: mysql, auth: entra, url: 'mysql://127.0.0.1/erp?tls=preferred'", read):       "plain text",
		withDatabase(mysql+", receipts: 'a; DROP TABLE b'", read):                                          "not a table's name",
		strings.Replace(withDatabase(mysql, read), "{t:", "{erp:", 1):                                      "a target is named erp too",
		withDatabase(mysql, "database: epr, sql: SELECT 1"):                                                "did you mean erp?",
		withDatabase(mysql, "database: erp, http: {target: t}"):                                            "database says where sql runs",
		withDatabase(mysql, read+", batch: true"):                                                          "a transaction of its own",
		withDatabase(postgres, read+", outcomes: {when: errorNumber == 1, then: fail}"):                    "errorNumber",
		withDatabase(mysql, sql+"TRUNCATE orders"):                                                         "commit the step half done",
		withDatabase(mysql, sql+"'SELECT ?'"):                                                              "by name",
		withDatabase(mysql, sql+"'SELECT 1 /*! , 2 */'"):                                                   "runs the text of a comment",
		withDatabase(mysql, sql+"'SELECT 1 INTO @n', args: {n: 1}"):                                        "cannot be assigned to",
		withDatabase(sqlServer, sql+"'UPDATE a SET b = 1 COMMIT'"):                                         "transaction",
		withDatabase(sqlServer, sql+"'USE other'"):                                                         "change the connection",
		withDatabase(sqlServer, sql+"'EXEC p @id OUTPUT', args: {id: 1}"):                                  "DECLARE a variable",
		withDatabase(sqlServer, sql+"'EXEC p @number = @no'"):                                              "@no has no value",
	} {
		mustFail(t, file, want)
	}
}

func TestOnlyADatabaseThatIsWrittenToNeedsReceipts(t *testing.T) {
	for sql, want := range map[string]bool{
		"SELECT TOP 1 [delete] FROM a": false,
		"SELECT 1 DELETE FROM a":       true,
		"SELECT * INTO b FROM a":       true,
		"SELECT NEXT VALUE FOR ids":    true,
		"EXEC dbo.Find":                true,
	} {
		file := parsed(t, withDatabase("driver: sqlserver, url: 'Server=127.0.0.1,1;Database=erp'", "database: erp, sql: '"+sql+"'"))
		if got := file.Databases[0].NeedsReceipts; got != want {
			t.Errorf("%s: got %t, want %t", sql, got, want)
		}
	}
}
