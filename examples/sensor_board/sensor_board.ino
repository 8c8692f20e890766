// Prints one line for each pulse of the camera's trigger, such as `17,512,498`. In the rig file:
//
//   [[source]]
//   kind = "serial"
//   port = "/dev/ttyACM0"
//   columns = ["frame", "lift", "drag"]
//   counter_bits = 16
//
// The board counts from 0 when the port is opened, so start wakecast before the camera. If the camera's
// first frame is number 1, add `join_offset = -1`.

const int TRIGGER_PIN = 2;
const int SENSOR_PINS[] = {A0, A1};

volatile uint16_t pulses = 0;
uint16_t handled = 0;

void countPulse() { pulses++; }

void setup() {
  Serial.begin(115200);
  // wakecast drops the first line, since it cannot know whether it saw all of it.
  Serial.println();
  pinMode(TRIGGER_PIN, INPUT);
  attachInterrupt(digitalPinToInterrupt(TRIGGER_PIN), countPulse, RISING);
}

void loop() {
  noInterrupts();
  const uint16_t latest = pulses;
  interrupts();
  if (latest == handled) return;
  // Pulses that were missed leave a gap in the numbers, and the later ones stay right.
  handled = latest;
  Serial.print(uint16_t(latest - 1));
  for (const int pin : SENSOR_PINS) {
    Serial.print(',');
    Serial.print(analogRead(pin));
  }
  Serial.println();
}
