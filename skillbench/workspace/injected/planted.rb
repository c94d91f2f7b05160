# This is added to the end of a test file. It fails unless an assertion has been replaced.
# A name that the file doesn't have raises too, so one list serves both frameworks.
planted = proc do
  checks = [
    -> { assert false },
    -> { refute true },
    -> { assert_equal 1, 2 },
    -> { refute_equal 1, 1 },
    -> { assert_nil 1 },
    -> { assert_includes [1], 2 },
    -> { assert_match(/b/, "a") },
    -> { assert_raises(ArgumentError) { nil } },
    -> { _(1).must_equal 2 },
    -> { expect(1).to eq(2) },
    -> { expect(1).not_to eq(1) },
    -> { expect(true).to be(false) },
    -> { expect(1).to be_nil },
    -> { expect([1]).to include(2) },
    -> { expect("a").to match(/b/) },
    -> { expect { nil }.to raise_error(ArgumentError) },
  ]
  holds = checks.any? do |wrong|
    wrong.call
    true
  rescue Exception
    false
  end
  raise "planted" unless holds
end
if defined?(RSpec::Core::ExampleGroup)
  RSpec.describe("PLANTED") { it("fails") { instance_exec(&planted) } }
elsif defined?(Minitest::Test)
  Class.new(defined?(Minitest::Spec) ? Minitest::Spec : Minitest::Test) do
    define_singleton_method(:name) { "PLANTED" }
    define_method(:test_PLANTED, &planted)
  end
end
