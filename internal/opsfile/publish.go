package opsfile

import (
	"github.com/semel/semel/internal/opsfile/expr"
	"github.com/semel/semel/outbox"
	"github.com/semel/semel/worker"
)

// A publication is a message to add to the outbox.
type publication struct {
	to                                 string
	body, subject, session, properties *expr.Value
}

func (l *loader) publish(step fields, scope expr.Scope) worker.Statement {
	const hint = "write publish: {to: QUEUE, body: VALUE}"
	f := l.fields(step.get("publish"), "publish", "to", "body", "subject", "properties", "session")
	p := publication{
		to:         l.destination(f.need("to", hint)),
		body:       l.value(f.need("body", hint), scope),
		subject:    l.value(f.get("subject"), scope),
		session:    l.value(f.get("session"), scope),
		properties: l.mapValue(f.get("properties"), scope),
	}
	l.file.published = append(l.file.published, p.to)
	statement := l.statement(step, nil, l.value(step.value("output"), scope))
	statement.Build = func(in *worker.Intent) (worker.Effect, error) {
		message, err := p.message(expr.Of(in))
		return worker.Effect{Publish: []outbox.Message{message}}, worker.Final(err)
	}
	return statement
}

func (p publication) message(vars *expr.Vars) (m outbox.Message, err error) {
	m.Destination = p.to
	m.Body, err = p.body.JSON(vars)
	if err != nil {
		return m, err
	}
	m.Subject, err = p.subject.Text(vars)
	if err != nil {
		return m, err
	}
	m.SessionID, err = p.session.Text(vars)
	if err != nil {
		return m, err
	}
	m.Properties, err = p.properties.Texts(vars)
	return m, err
}
