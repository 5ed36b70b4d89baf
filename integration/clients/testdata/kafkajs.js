// Drives kafkajs, whose folder is the first argument. The commands are in ../doc.go.
const fs = require('node:fs')

const [library, command, brokers, topic, ...rest] = process.argv.slice(2)
const { CompressionTypes, Kafka, Partitioners, logLevel } = require(library)

// Its own logger would write among the records.
const logCreator = () => ({ log }) => console.error(JSON.stringify(log))
const { ca, ...sasl } = JSON.parse(process.env.LOGIN_SETTINGS ?? '{}')
const login = ca ? { ssl: { ca: fs.readFileSync(ca) }, sasl } : {}
const kafka = new Kafka({ brokers: brokers.split(','), logLevel: logLevel.WARN, logCreator, ...login })
const createPartitioner = Partitioners.DefaultPartitioner

function batch(path) {
  const pairs = fs.readFileSync(path, 'utf8').trimEnd().split('\n').map(line => line.split(':'))
  return { topic, compression: CompressionTypes.GZIP, messages: pairs.map(([key, value]) => ({ key, value })) }
}

async function produce(path) {
  const producer = kafka.producer({ createPartitioner })
  await producer.connect()
  await producer.send(batch(path))
  await producer.disconnect()
}

async function transact(aborted, committed, consumerGroupId) {
  const producer = kafka.producer({ createPartitioner, transactionalId: topic, idempotent: true, maxInFlightRequests: 1 })
  await producer.connect()
  for (const [path, partition, offset, end] of [[aborted, 1, '9', 'abort'], [committed, 0, '2', 'commit']]) {
    const transaction = await producer.transaction()
    await transaction.send(batch(path))
    await transaction.sendOffsets({ consumerGroupId, topics: [{ topic, partitions: [{ partition, offset }] }] })
    await transaction[end]()
  }
  await producer.disconnect()
}

async function consume(groupId, count) {
  const consumer = kafka.consumer({ groupId, maxWaitTimeInMs: 500 })
  await consumer.connect()
  await consumer.subscribe({ topics: [topic], fromBeginning: true })
  let left = Number(count)
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, event => reject(event.payload.error))
    const eachMessage = async ({ partition, message }) => {
      console.log(`${partition} ${message.offset} ${message.key}:${message.value}`)
      if (--left === 0) resolve()
    }
    consumer.run({ eachMessage }).catch(reject)
  })
  // It commits the batch in hand before it leaves.
  await consumer.disconnect()
}

const commands = { produce, transact, consume }
commands[command](...rest).catch(error => {
  console.error(error)
  process.exit(1)
})
